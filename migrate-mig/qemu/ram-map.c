/*
 * MiG's RAM map, and its record in the migration stream
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "halite/qemu/hooks.h"
#include "migrate-mig/qemu/ram-map.h"
#include "migration/misc.h"
#include "migration/qemu-file.h"
#include "qapi/error.h"

QEMU_BUILD_BUG_ON(GUESTMEM_PAGES_MAX > HMIG_PAGES_MAX);

bool hmig_ram_map_add_local_blocks(GuestmemRamMap *ram_map, Error **errp)
{
    /* During a lazy load, a hole may be a page that is still in the image. */
    bool is_loaded = halite_load_wait_timeout(0);

    if (!guestmem_ram_map_add_all_blocks(ram_map, true, errp)) {
        return false;
    }
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        /* A private mapping may have pages that its file lacks. */
        region->holes_are_zero = is_loaded && region->host.shared &&
                                 guestmem_host_is_shmem(&region->host);
    }
    return true;
}

void hmig_ram_map_free(GuestmemRamMap *ram_map)
{
    guestmem_ram_map_release_blocks(ram_map);
    guestmem_ram_map_free(ram_map);
}

void hmig_ram_map_save(const GuestmemRamMap *ram_map, QEMUFile *file)
{
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        qemu_put_counted_string(file, region->name);
        qemu_put_be32(file, region->page_count);
    }
    qemu_put_counted_string(file, "");
}

/* Return the RAM block that can receive the source's block @name, or NULL. */
static RAMBlock *find_destination_block(const char *name, uint64_t size,
                                        Error **errp)
{
    RAMBlock *block = qemu_ram_block_by_name(name);

    if (!block) {
        error_setg(errp, "this machine has no such block");
    } else if (migrate_ram_is_ignored(block)) {
        error_setg(errp, "it is excluded from migration here");
    } else if (block->flags & RAM_READONLY) {
        error_setg(errp, "it is mapped read-only here");
    } else if (block->used_length != size) {
        error_setg(
            errp, "it has %" PRIu64 " bytes on the source and %" PRIu64 " here",
            size, (uint64_t)block->used_length);
    } else {
        return block;
    }
    return NULL;
}

bool coroutine_mixed_fn hmig_ram_map_load(GuestmemRamMap *ram_map,
                                          QEMUFile *file, Error **errp)
{
    ERRP_GUARD();
    char name[256];

    while (qemu_get_counted_string(file, name)) {
        uint64_t size = qemu_get_be32(file) * GUESTMEM_PAGE_SIZE;
        RAMBlock *block = find_destination_block(name, size, errp);
        GuestmemRegion *region =
            block ? guestmem_ram_map_add_block(ram_map, block, errp) : NULL;

        if (!region) {
            error_prepend(
                errp, "MiG's RAM block '%s' does not fit this machine: ", name);
            return false;
        }
        /* The guest has not run here, so no private page hides a hole. */
        region->holes_are_zero = guestmem_host_is_shmem(&region->host);
    }
    return true;
}

uint32_t hmig_ram_map_find_next_dirty(const GuestmemRamMap *ram_map,
                                      uint32_t page)
{
    while (page < ram_map->end_page) {
        const GuestmemRegion *region =
            guestmem_ram_map_find_by_page(ram_map, page);

        page = region->first_page +
               find_next_bit(guestmem_region_get_block(region)->bmap,
                             region->page_count, page - region->first_page);
        if (page < region->first_page + region->page_count) {
            break;
        }
    }
    return page;
}
