/*
 * The RAM map: a machine's RAM regions, and the numbering of their pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/ram-map.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "util/bitmap.h"

GuestmemRamMap *guestmem_ram_map_new(const char *machine, int64_t created)
{
    GuestmemRamMap *ram_map = g_new0(GuestmemRamMap, 1);

    ram_map->machine_type = g_strndup(machine, UINT8_MAX);
    ram_map->creation_time = created;
    ram_map->alignment_pages = GUESTMEM_CHUNK_PAGES;
    return ram_map;
}

GuestmemRamMap *guestmem_ram_map_new_contiguous(void)
{
    GuestmemRamMap *ram_map = g_new0(GuestmemRamMap, 1);

    ram_map->alignment_pages = 1;
    return ram_map;
}

GuestmemRamMap *guestmem_ram_map_copy(const GuestmemRamMap *ram_map)
{
    GuestmemRamMap *copy = g_memdup2(ram_map, sizeof(*ram_map));

    copy->machine_type = g_strdup(ram_map->machine_type);
    copy->regions = g_memdup2(ram_map->regions,
                              ram_map->region_count * sizeof(GuestmemRegion));
    GUESTMEM_FOREACH_REGION(region, copy) {
        region->name = g_strdup(region->name);
    }
    return copy;
}

void guestmem_ram_map_free(GuestmemRamMap *ram_map)
{
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        g_free(region->name);
    }
    g_free(ram_map->regions);
    g_free(ram_map->machine_type);
    g_free(ram_map);
}

static bool check_region(const GuestmemRamMap *ram_map, const char *name,
                         uint64_t size, GError **error)
{
    /* MiG's stream can describe an empty RAM block; an image cannot. */
    bool may_be_empty = ram_map->alignment_pages == 1;

    if (strlen(name) > UINT8_MAX) {
        return halite_fail(
            error, HALITE_ERROR_DAMAGED,
            "the name of a RAM block has %zu bytes, expected at most %d",
            strlen(name), UINT8_MAX);
    }
    if (ram_map->region_count == GUESTMEM_REGIONS_MAX) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "RAM block '%s' exceeds the limit of %d RAM blocks",
                           name, GUESTMEM_REGIONS_MAX);
    }
    if (size / GUESTMEM_PAGE_SIZE > GUESTMEM_PAGES_MAX - ram_map->end_page) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "RAM block '%s' of %" PRIu64
                           " bytes, after %zu bytes of other blocks, exceeds "
                           "the limit of 8 TiB of RAM",
                           name, size, ram_map->end_page * GUESTMEM_PAGE_SIZE);
    }
    if ((!size && !may_be_empty) || size % GUESTMEM_PAGE_SIZE) {
        return halite_fail(error, HALITE_ERROR_DAMAGED,
                           "RAM block '%s' has %" PRIu64
                           " bytes, expected a positive multiple of %zu",
                           name, size, GUESTMEM_PAGE_SIZE);
    }
    if (guestmem_ram_map_find_by_name(ram_map, name)) {
        return halite_fail(error, HALITE_ERROR_DAMAGED,
                           "RAM block '%s' is listed twice", name);
    }
    return true;
}

GuestmemRegion *guestmem_ram_map_add_region(GuestmemRamMap *ram_map,
                                            const char *name, uint64_t size,
                                            GError **error)
{
    GuestmemRegion *region;

    if (!check_region(ram_map, name, size, error)) {
        return nullptr;
    }
    ram_map->regions =
        g_renew(GuestmemRegion, ram_map->regions, ram_map->region_count + 1);
    region = &ram_map->regions[ram_map->region_count++];
    *region = (GuestmemRegion){
        .name = g_strdup(name),
        .first_page = ram_map->end_page,
        .page_count = size / GUESTMEM_PAGE_SIZE,
        .host = { .size = size, .fd = -1 },
    };
    ram_map->end_page += (region->page_count + ram_map->alignment_pages - 1) &
                         -ram_map->alignment_pages;
    return region;
}

GuestmemRegion *guestmem_ram_map_find_by_name(const GuestmemRamMap *ram_map,
                                              const char *name)
{
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        if (g_str_equal(region->name, name)) {
            return region;
        }
    }
    return nullptr;
}

static int compare_page_to_region(const void *key, const void *element)
{
    uint32_t page = *(const uint32_t *)key;
    const GuestmemRegion *region = element;

    return page < region->first_page
               ? -1
               : page - region->first_page >= region->page_count;
}

GuestmemRegion *guestmem_ram_map_find_by_page(const GuestmemRamMap *ram_map,
                                              uint32_t page)
{
    if (!ram_map->region_count) {
        return nullptr;
    }
    /* QEMU lists the largest RAM block first. */
    if (page < ram_map->regions->page_count) {
        return ram_map->regions;
    }
    return bsearch(&page, ram_map->regions, ram_map->region_count,
                   sizeof(GuestmemRegion), compare_page_to_region);
}

GuestmemRegion *guestmem_ram_map_find_by_host(const GuestmemRamMap *ram_map,
                                              const void *host, size_t size,
                                              uint32_t *first_page,
                                              uint32_t *end_page)
{
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        uint64_t offset = (uintptr_t)host - (uintptr_t)region->host.base;

        if (offset < region->host.size) {
            size = MIN(size, region->host.size - offset);
            *first_page = region->first_page + offset / GUESTMEM_PAGE_SIZE;
            *end_page = *first_page +
                        (size + GUESTMEM_PAGE_SIZE - 1) / GUESTMEM_PAGE_SIZE;
            return region;
        }
    }
    return nullptr;
}

uint64_t guestmem_ram_map_count_pages(const GuestmemRamMap *ram_map)
{
    uint64_t page_count = 0;

    GUESTMEM_FOREACH_REGION(region, ram_map) {
        page_count += region->page_count;
    }
    return page_count;
}

GuestmemHostMemory guestmem_region_get_chunk(const GuestmemRegion *region,
                                             uint32_t first_page)
{
    uint64_t offset = (first_page - region->first_page) * GUESTMEM_PAGE_SIZE;
    GuestmemHostMemory chunk = region->host;

    chunk.base += offset;
    chunk.fd_offset += offset;
    chunk.size = MIN(GUESTMEM_CHUNK_SIZE, chunk.size - offset);
    return chunk;
}

uint64_t *guestmem_ram_map_get_touched(const GuestmemRamMap *ram_map)
{
    uint64_t *touched = halite_bitmap_new(ram_map->end_page);

    GUESTMEM_FOREACH_REGION(region, ram_map) {
        guestmem_host_mark_touched(&region->host, touched, region->first_page);
        if (region->clear_unplugged) {
            region->clear_unplugged(region, touched);
        }
    }
    return touched;
}
