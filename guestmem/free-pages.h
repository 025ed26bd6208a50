/*
 * Find a Linux guest's free pages from its buddy allocator's free lists
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_FREE_PAGES_H
#define GUESTMEM_FREE_PAGES_H

#include "guestmem/view.h"

/*
 * Return the free frames, all of them RAM, as an ascending array of
 * GuestmemRun.  If any consistency check fails, set @error and return NULL.
 */
[[nodiscard]] GArray *guestmem_find_free_pages(const GuestmemView *view,
                                               GError **error);

#endif
