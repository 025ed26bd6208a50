/*
 * Find the root page tables of a guest's address spaces
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_ADDRESS_SPACES_H
#define GUESTMEM_ADDRESS_SPACES_H

#include "guestmem/frame-set.h"
#include "guestmem/page-tables.h"

/*
 * Return whether frame @root + 1 is the user-mode root that Linux's page table
 * isolation (PTI) pairs with @root.
 */
bool guestmem_root_has_pti_user_root(const GuestmemPaging *paging,
                                     uint64_t root);

/*
 * Return the root table that @cpu uses in kernel mode, or GUESTMEM_NO_FRAME if
 * it has none that @paging can decode.
 */
uint64_t guestmem_cpu_get_root(const GuestmemPaging *paging,
                               const GuestmemCpu *cpu);

/*
 * Return the CPU whose root table has the most kernel entries, or NULL if no
 * CPU has a valid root.
 */
const GuestmemCpu *guestmem_find_kernel_cpu(const GuestmemPaging *paging);

/*
 * Return the gfns (uint64_t) of the root tables that are not in
 * @excluded_frames and share their kernel half with @cpu's root, in ascending
 * order of their number of page tables.
 */
GArray *guestmem_find_roots(const GuestmemPaging *paging,
                            const GuestmemCpu *cpu,
                            const GuestmemFrameSet *excluded_frames);

#endif
