/*
 * Collapse restored RAM into transparent huge pages, and preallocate it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_HUGEPAGE_H
#define HALITE_HUGEPAGE_H

#include "guestmem/ram-map.h"

/*
 * Do not collapse or populate RAM that is registered with userfaultfd.  Both
 * operations are best effort, and a failure changes nothing.
 */

/* Return whether sysfs enables transparent huge pages for @region. */
bool halite_region_uses_huge_pages(const GuestmemRegion *region);

/* Collapse the chunk of @region at @first_page into a huge page. */
void halite_collapse_chunk(const GuestmemRegion *region, uint32_t first_page);

/* Make resident each page of that chunk that is set in @page_bitmap. */
void halite_populate_chunk(const GuestmemRegion *region, uint32_t first_page,
                           const uint64_t *page_bitmap);

#endif
