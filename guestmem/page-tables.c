/*
 * Decode x86-64 page tables
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/page-tables.h"

#include "guestmem/frame-set.h"

static constexpr uint64_t CR0_PE = 1ULL << 0;
static constexpr uint64_t CR0_PG = 1ULL << 31;
static constexpr uint64_t CR4_LA57 = 1ULL << 12;
static constexpr uint64_t EFER_LMA = 1ULL << 10;
static constexpr uint64_t PTE_ADDRESS_MASK = 0x000ffffffffff000ULL;

int guestmem_cpu_get_paging_levels(const GuestmemCpu *cpu)
{
    if (!(cpu->cr0 & CR0_PG) || !(cpu->efer & EFER_LMA)) {
        return 0;
    }
    return cpu->cr4 & CR4_LA57 ? 5 : 4;
}

bool guestmem_cpu_is_unstarted(const GuestmemView *view, const GuestmemCpu *cpu)
{
    /* Firmware parks CPUs in any mode, but never sets LSTAR. */
    return cpu != &view->cpus[0] && (!(cpu->cr0 & CR0_PE) || !cpu->lstar);
}

uint64_t guestmem_pte_get_frame(const GuestmemPaging *paging, uint64_t entry)
{
    return (entry & PTE_ADDRESS_MASK & ~paging->encryption_mask) >>
           GUESTMEM_PAGE_BITS;
}

GuestmemRun guestmem_pte_get_run(const GuestmemPaging *paging, uint64_t entry,
                                 int level)
{
    uint64_t frame_count = 1ULL << level * GUESTMEM_TABLE_BITS;

    if (level > 2 || (level && !(entry & GUESTMEM_PTE_HUGE))) {
        return (GuestmemRun){ 0, 0 };
    }
    /* A huge entry keeps its PAT bit among the low bits of the address. */
    return (GuestmemRun){ guestmem_pte_get_frame(paging, entry) & -frame_count,
                          frame_count };
}

static uint64_t read_entry(const GuestmemView *view, uint64_t table_gfn,
                           unsigned index)
{
    const uint64_t *entries = view->get_page(view->opaque, table_gfn);

    return entries ? GUINT64_FROM_LE(entries[index]) : 0;
}

uint64_t guestmem_table_get_target(const GuestmemPaging *paging,
                                   uint64_t table_gfn, unsigned index)
{
    uint64_t entry = read_entry(paging->view, table_gfn, index);

    return entry & GUESTMEM_PTE_PRESENT ? guestmem_pte_get_frame(paging, entry)
                                        : GUESTMEM_NO_FRAME;
}

uint64_t guestmem_translate_address(const GuestmemPaging *paging, uint64_t root,
                                    uint64_t address, GuestmemWalkPath *path)
{
    int64_t sign_bits =
        (int64_t)address >> (guestmem_get_level_shift(paging->level_count) - 1);
    uint64_t gfn = root;

    path->length = 0;
    if (sign_bits != 0 && sign_bits != -1) {
        return GUESTMEM_NO_FRAME;
    }
    for (int level = paging->level_count - 1; level >= 0; level--) {
        uint64_t entry = read_entry(paging->view, gfn,
                                    guestmem_get_table_index(address, level));
        GuestmemRun run = guestmem_pte_get_run(paging, entry, level);

        if (!(entry & GUESTMEM_PTE_PRESENT)) {
            return GUESTMEM_NO_FRAME;
        }
        path->gfn[path->length++] = gfn;
        if (run.frame_count) {
            gfn = run.gfn + (address >> GUESTMEM_PAGE_BITS) % run.frame_count;
            break;
        }
        gfn = guestmem_pte_get_frame(paging, entry);
    }
    path->gfn[path->length++] = gfn;
    return guestmem_find_next_ram_frame(paging->view, gfn) == gfn
               ? gfn
               : GUESTMEM_NO_FRAME;
}
