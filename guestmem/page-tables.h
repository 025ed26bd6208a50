/*
 * Decode x86-64 page tables
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_PAGE_TABLES_H
#define GUESTMEM_PAGE_TABLES_H

#include "guestmem/view.h"

#define GUESTMEM_TABLE_BITS 9
#define GUESTMEM_TABLE_ENTRIES (1 << GUESTMEM_TABLE_BITS)
/* The size of either half of a root table, and the first kernel index */
#define GUESTMEM_ROOT_HALF_ENTRIES (GUESTMEM_TABLE_ENTRIES / 2)
#define GUESTMEM_MAX_LEVELS 5

#define GUESTMEM_PTE_PRESENT 0x01
#define GUESTMEM_PTE_ACCESSED 0x20
#define GUESTMEM_PTE_HUGE 0x80

/* A guest's paging mode.  Level 0 is the one that maps 4 KiB pages. */
typedef struct GuestmemPaging {
    const GuestmemView *view;
    int level_count;
    uint64_t encryption_mask; /* SME's C-bit in an entry */
} GuestmemPaging;

/* The frames that a translation visited, from the root table to the page */
typedef struct GuestmemWalkPath {
    uint64_t gfn[GUESTMEM_MAX_LEVELS + 1];
    int length;
} GuestmemWalkPath;

/* Return 4 or 5, or 0 if @cpu is not in long mode. */
int guestmem_cpu_get_paging_levels(const GuestmemCpu *cpu);

/*
 * Return whether @cpu, one of @view's, is an application processor that is
 * still in its reset state or parked by firmware.
 */
bool guestmem_cpu_is_unstarted(const GuestmemView *view,
                               const GuestmemCpu *cpu);

/* Return the frame number in a page table entry or in CR3. */
uint64_t guestmem_pte_get_frame(const GuestmemPaging *paging, uint64_t entry);

/*
 * Return the frames that a present @entry maps, or an empty run if it points to
 * a table.
 */
GuestmemRun guestmem_pte_get_run(const GuestmemPaging *paging, uint64_t entry,
                                 int level);

/*
 * Return the frame number in entry @index of @table_gfn, or GUESTMEM_NO_FRAME
 * if that entry is not present.
 */
uint64_t guestmem_table_get_target(const GuestmemPaging *paging,
                                   uint64_t table_gfn, unsigned index);

/* Return the RAM frame that @address maps to, or GUESTMEM_NO_FRAME. */
uint64_t guestmem_translate_address(const GuestmemPaging *paging, uint64_t root,
                                    uint64_t address, GuestmemWalkPath *path);

static inline int guestmem_get_level_shift(int level)
{
    return GUESTMEM_PAGE_BITS + level * GUESTMEM_TABLE_BITS;
}

static inline unsigned guestmem_get_table_index(uint64_t address, int level)
{
    return (address >> guestmem_get_level_shift(level)) %
           GUESTMEM_TABLE_ENTRIES;
}

static inline bool guestmem_is_kernel_address(uint64_t address)
{
    return address >> 63;
}

#endif
