/*
 * Page orders: lists of pages in the order in which to store them
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_PAGE_ORDER_H
#define IMAGE_PAGE_ORDER_H

#include "guestmem/guest.h"
#include "image/index.h"

/* An order is a GArray of page numbers.  This value ends a locality block. */
#define HALITE_ORDER_BLOCK_BOUNDARY GUESTMEM_NO_PAGE

#define halite_order_get_page(order, n) g_array_index(order, uint32_t, n)

GArray *halite_order_new(void);
void halite_order_add(GArray *order, uint32_t page);

/* Append the pages that an image holds in @tier. */
void halite_order_add_tier(GArray *order, const HaliteIndex *index,
                           HaliteTier tier);

/*
 * Append @source to @order, translating its page numbers from @source_map to
 * @order_map.  Pages that @order_map lacks are skipped.
 */
void halite_order_add_translated(GArray *order, const GuestmemRamMap *order_map,
                                 const GArray *source,
                                 const GuestmemRamMap *source_map);

#endif
