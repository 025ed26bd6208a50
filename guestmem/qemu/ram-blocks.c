/*
 * QEMU's RAM blocks as the regions of a RAM map
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "guestmem/qemu/ram-blocks.h"
#include "migration/misc.h"
#include "migration/ram.h"
#include "system/hostmem.h"

static HostMemoryBackend *get_memory_backend(const RAMBlock *block)
{
    return (HostMemoryBackend *)object_dynamic_cast(
        memory_region_owner(block->mr), TYPE_MEMORY_BACKEND);
}

bool guestmem_block_is_main_ram(const RAMBlock *block)
{
    return get_memory_backend(block);
}

void guestmem_region_attach_block(GuestmemRegion *region, RAMBlock *block)
{
    HostMemoryBackend *backend = get_memory_backend(block);

    memory_region_ref(block->mr);
    region->owner = block->mr;
    region->is_main_ram = backend;
    region->is_preallocated = backend && backend->prealloc;
    region->host = (GuestmemHostMemory){
        .base = block->host,
        .size = block->used_length,
        .fd = block->fd,
        .fd_offset = block->fd_offset,
        .shared = qemu_ram_is_shared(block),
    };
}

GuestmemRegion *guestmem_ram_map_add_block(GuestmemRamMap *ram_map,
                                           RAMBlock *block, Error **errp)
{
    GError *error = NULL;
    GuestmemRegion *region = guestmem_ram_map_add_region(
        ram_map, block->idstr, block->used_length, &error);

    if (!region) {
        halite_propagate_gerror(errp, error);
        return NULL;
    }
    guestmem_region_attach_block(region, block);
    return region;
}

bool guestmem_ram_map_add_all_blocks(GuestmemRamMap *ram_map, bool skip_ignored,
                                     Error **errp)
{
    RAMBlock *block;

    RCU_READ_LOCK_GUARD();
    RAMBLOCK_FOREACH_MIGRATABLE(block) {
        if (skip_ignored && migrate_ram_is_ignored(block)) {
            continue;
        }
        if (!guestmem_ram_map_add_block(ram_map, block, errp)) {
            return false;
        }
    }
    return true;
}

void guestmem_ram_map_release_blocks(GuestmemRamMap *ram_map)
{
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        memory_region_unref(g_steal_pointer(&region->owner));
    }
}

const GuestmemRegion *
guestmem_ram_map_find_by_block(const GuestmemRamMap *ram_map,
                               const RAMBlock *block)
{
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        if (region->owner == block->mr) {
            return region;
        }
    }
    return NULL;
}

uint32_t guestmem_ram_map_count_holes(const GuestmemRamMap *ram_map,
                                      uint32_t page)
{
    const GuestmemRegion *region = guestmem_ram_map_find_by_page(ram_map, page);
    uint32_t index = page - region->first_page,
             max_count = region->page_count - index;
    off_t offset = region->host.fd_offset + index * GUESTMEM_PAGE_SIZE;
    off_t data_offset;

    if (!region->holes_are_zero) {
        return 0;
    }
    data_offset = lseek(region->host.fd, offset, SEEK_DATA);
    if (data_offset < offset) {
        return data_offset < 0 && errno == ENXIO ? max_count : 0;
    }
    return MIN((data_offset - offset) / GUESTMEM_PAGE_SIZE, max_count);
}

bool guestmem_ram_map_is_unplugged(const GuestmemRamMap *ram_map, uint32_t page)
{
    const GuestmemRegion *region = guestmem_ram_map_find_by_page(ram_map, page);

    return ramblock_page_is_discarded(guestmem_region_get_block(region),
                                      (page - region->first_page) *
                                          GUESTMEM_PAGE_SIZE);
}

typedef struct RegionBitmap {
    uint64_t *bitmap;
    uint32_t first_page;
} RegionBitmap;

static int clear_section(const MemoryRegionSection *section, void *opaque)
{
    RegionBitmap *target = opaque;

    bitmap_clear((unsigned long *)target->bitmap,
                 target->first_page +
                     section->offset_within_region / GUESTMEM_PAGE_SIZE,
                 int128_get64(section->size) / GUESTMEM_PAGE_SIZE);
    return 0;
}

void guestmem_region_clear_unplugged(const GuestmemRegion *region,
                                     uint64_t *bitmap)
{
    MemoryRegionSection section = {
        .mr = region->owner,
        .size = int128_make64(region->host.size),
    };

    ram_discard_manager_replay_discarded(
        memory_region_get_ram_discard_manager(section.mr), &section,
        clear_section, &(RegionBitmap){ bitmap, region->first_page });
}
