/*
 * Which free pages may be dropped from an image or a migration
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/free-page-policy.h"

#include "util/bitmap.h"

/*
 * A dropped page is zero after a restore, and may be stale after a migration.
 * A guest that poisons or zeroes its free pages relies on that pattern, so
 * uniform pages are kept.  They cost little: they are duplicates of each other.
 */
bool guestmem_may_drop_free_page(const GuestmemRamMap *ram_map, uint32_t page,
                                 bool is_known_zero)
{
    return !is_known_zero &&
           !guestmem_page_is_uniform(guestmem_ram_map_get_host(ram_map, page));
}

uint64_t guestmem_drop_free_pages(const GuestmemRamScan *scan,
                                  const GArray *free_runs, uint64_t *pending)
{
    uint64_t dropped_count = 0;

    GUESTMEM_FOREACH_PAGE(page, scan->guest, free_runs) {
        bool is_untouched =
            scan->touched && !halite_bitmap_test(scan->touched, page);

        if (halite_bitmap_test(pending, page) &&
            guestmem_may_drop_free_page(scan->ram_map, page, is_untouched)) {
            halite_bitmap_clear(pending, page);
            dropped_count++;
        }
    }
    return dropped_count;
}
