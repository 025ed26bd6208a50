/*
 * Record the pages that devices write during a save
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * The main loop runs while a stopped guest is saved, and a device can write an
 * external event, such as a resized SCSI disk, to RAM.  Dirty logging would
 * detect that too, but KVM starts its log with every page dirty, and splits the
 * guest's huge pages.
 */
#include "qemu/osdep.h"
#include "halite/qemu/hooks.h"
#include "halite/qemu/write-tracking.h"
#include "system/ramblock.h"
#include "util/bitmap.h"
#include "util/thread.h"

bool halite_write_tracking_enabled;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const GuestmemRamMap *tracked_ram_map;
static uint64_t *written;

void halite_write_tracking_start(const GuestmemRamMap *ram_map)
{
    HALITE_LOCK_GUARD(&lock);

    tracked_ram_map = ram_map;
    written = halite_bitmap_new(ram_map->end_page);
    qatomic_set_mb(&halite_write_tracking_enabled, true);
}

uint64_t *halite_write_tracking_stop(void)
{
    HALITE_LOCK_GUARD(&lock);

    qatomic_set(&halite_write_tracking_enabled, false);
    return g_steal_pointer(&written);
}

void halite_write_tracking_record(RAMBlock *block, uint64_t offset,
                                  uint64_t length)
{
    HALITE_LOCK_GUARD(&lock);

    if (!written || !length) {
        return;
    }
    GUESTMEM_FOREACH_REGION(region, tracked_ram_map) {
        uint64_t end_page =
            MIN(DIV_ROUND_UP(offset + length, GUESTMEM_PAGE_SIZE),
                region->page_count);

        for (uint64_t page = offset / GUESTMEM_PAGE_SIZE;
             region->owner == block->mr && page < end_page; page++) {
            halite_bitmap_set(written, region->first_page + page);
        }
    }
}
