/*
 * Which free pages may be dropped from an image or a migration
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_FREE_PAGE_POLICY_H
#define GUESTMEM_FREE_PAGE_POLICY_H

#include "guestmem/guest.h"

/*
 * A page may be dropped only if all of this holds:
 *
 * 1. guestmem_find_free_pages() reports it.  That reports no page at all if
 *    the guest has published no vmcoreinfo note, or on any inconsistency.
 * 2. That scan saw the memory of a stopped guest, or a checkpoint of it.  A
 *    scan of a running guest is provisional: the caller must scan again after
 *    the stop, and transfer each dropped page that is then not reported.
 * 3. guestmem_may_drop_free_page() accepts it.
 */

/*
 * Decide on @page, which is free.  If @is_known_zero, it is not accessed.
 * Needs GUESTMEM_RAM_MAP_READ_GUARD() if @ram_map has an overlay.
 */
bool guestmem_may_drop_free_page(const GuestmemRamMap *ram_map, uint32_t page,
                                 bool is_known_zero);

/*
 * Clear the bits in @pending of the pages that may be dropped, and return their
 * number.  @free_runs is the result of guestmem_find_free_pages() for @scan's
 * view.  Locking is as for guestmem_may_drop_free_page().
 */
uint64_t guestmem_drop_free_pages(const GuestmemRamScan *scan,
                                  const GArray *free_runs, uint64_t *pending);

#endif
