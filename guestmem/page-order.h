/*
 * Order a guest's pages by predicted time of first access
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_PAGE_ORDER_H
#define GUESTMEM_PAGE_ORDER_H

#include "guestmem/view.h"

typedef enum GuestmemTier {
    GUESTMEM_TIER_RESUME, /* needed by the CPUs' first instructions */
    GUESTMEM_TIER_RECENT, /* recently accessed */
    GUESTMEM_TIER_MAPPED, /* mapped, but not recently accessed */
} GuestmemTier;

typedef void GuestmemOrderFn(void *opaque, GuestmemTier tier, uint64_t gfn);

/*
 * Call @fn for RAM frames, at most once each, in ascending tier order.  Omit
 * the frames that belong to no tier, and those in @free_runs (from
 * guestmem_find_free_pages(), or NULL).  Return false, without calling @fn, if
 * the page tables are unreadable.
 */
bool guestmem_order_pages(const GuestmemView *view, const GArray *free_runs,
                          GuestmemOrderFn *fn, void *opaque);

#endif
