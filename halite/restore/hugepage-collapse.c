/*
 * Lazy load: collapse restored RAM into transparent huge pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/hugepage.h"
#include "halite/restore/lazy-load-internal.h"
#include "halite/restore/trace-hooks.h"
#include "util/bitmap.h"
#include "util/cpu-contention.h"

constexpr unsigned COLLAPSE_BACKOFF_MS = 200;

static bool is_chunk_full(const GuestmemRegion *region, uint32_t first_page)
{
    GuestmemHostMemory chunk = guestmem_region_get_chunk(region, first_page);
    uint64_t pages[GUESTMEM_CHUNK_PAGES / 64] = { 0 };

    return guestmem_host_mark_exclusive(&chunk, pages, 0) ==
           GUESTMEM_CHUNK_PAGES;
}

/*
 * Collapse the chunk if it qualifies, and repopulate it if it is preallocated.
 * Return whether either was attempted.  Takes fill_lock, so that neither undoes
 * a concurrent discard.
 */
static bool collapse_chunk(HaliteLazyLoad *lazy, const GuestmemRegion *region,
                           uint32_t first_page, bool uses_huge_pages,
                           bool guest_fits)
{
    uint32_t end = guestmem_region_get_chunk_end(region, first_page);
    bool should_collapse;

    pthread_rwlock_rdlock(&lazy->fill_lock);
    should_collapse = uses_huge_pages &&
                      halite_bitmap_test(lazy->used_chunks,
                                         first_page / GUESTMEM_CHUNK_PAGES) &&
                      halite_bitmap_find(lazy->undiscarded_pages, false,
                                         first_page, end) == end &&
                      (region->is_preallocated ||
                       (guest_fits && lazy->sparse_collapse_allowed) ||
                       is_chunk_full(region, first_page));
    if (should_collapse) {
        halite_collapse_chunk(region, first_page);
    }
    if (region->is_preallocated) {
        halite_populate_chunk(region, first_page, lazy->undiscarded_pages);
    }
    pthread_rwlock_unlock(&lazy->fill_lock);
    return should_collapse || region->is_preallocated;
}

void halite_lazy_load_collapse_ram(HaliteLazyLoad *lazy)
{
    bool guest_fits = halite_budget_covers_guest();
    unsigned chunk_count = 0, backoff_count = 0;

    trace_halite_restore_collapse_start(guest_fits,
                                        lazy->sparse_collapse_allowed);
    lazy->phase_start_us = g_get_monotonic_time();
    GUESTMEM_FOREACH_REGION(region, lazy->ram_map) {
        bool uses_huge_pages =
            region->is_main_ram && halite_region_uses_huge_pages(region);

        GUESTMEM_FOREACH_CHUNK(first_page, region) {
            long preemption_count = halite_get_preemption_count();

            if (!collapse_chunk(lazy, region, first_page, uses_huge_pages,
                                guest_fits)) {
                continue;
            }
            chunk_count++;
            if (halite_get_preemption_count() != preemption_count) {
                backoff_count++;
                sleep_until(lazy, COLLAPSE_BACKOFF_MS, is_phase_overdue);
            }
        }
    }
    trace_halite_restore_collapse_end(chunk_count, backoff_count);
}
