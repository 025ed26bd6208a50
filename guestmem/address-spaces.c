/*
 * Find the root page tables of a guest's address spaces
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/address-spaces.h"

typedef struct AddressSpace {
    uint64_t root;
    uint64_t table_count;
} AddressSpace;

/*
 * Count the entries that are present and have the same target in tables @gfn_a
 * and @gfn_b, in the half that starts at @first_index.
 */
static unsigned count_shared_entries(const GuestmemPaging *paging,
                                     uint64_t gfn_a, uint64_t gfn_b,
                                     unsigned first_index)
{
    const uint64_t *entries_a =
        paging->view->get_page(paging->view->opaque, gfn_a);
    const uint64_t *entries_b =
        paging->view->get_page(paging->view->opaque, gfn_b);
    unsigned shared_count = 0;

    for (unsigned i = first_index;
         entries_a && entries_b && i < first_index + GUESTMEM_ROOT_HALF_ENTRIES;
         i++) {
        shared_count +=
            GUINT64_FROM_LE(entries_a[i] & entries_b[i]) &
                GUESTMEM_PTE_PRESENT &&
            !guestmem_pte_get_frame(
                paging, GUINT64_FROM_LE(entries_a[i] ^ entries_b[i]));
    }
    return shared_count;
}

static unsigned count_kernel_entries(const GuestmemPaging *paging,
                                     uint64_t root)
{
    return count_shared_entries(paging, root, root, GUESTMEM_ROOT_HALF_ENTRIES);
}

bool guestmem_root_has_pti_user_root(const GuestmemPaging *paging,
                                     uint64_t root)
{
    return root % 2 == 0 && count_shared_entries(paging, root, root + 1, 0) &&
           count_kernel_entries(paging, root) >
               count_kernel_entries(paging, root + 1);
}

uint64_t guestmem_cpu_get_root(const GuestmemPaging *paging,
                               const GuestmemCpu *cpu)
{
    uint64_t root = guestmem_pte_get_frame(paging, cpu->cr3);

    if (guestmem_cpu_get_paging_levels(cpu) != paging->level_count ||
        guestmem_cpu_is_unstarted(paging->view, cpu) ||
        guestmem_find_next_ram_frame(paging->view, root) != root) {
        return GUESTMEM_NO_FRAME;
    }
    return root % 2 && guestmem_root_has_pti_user_root(paging, root - 1)
               ? root - 1
               : root;
}

const GuestmemCpu *guestmem_find_kernel_cpu(const GuestmemPaging *paging)
{
    const GuestmemCpu *best_cpu = nullptr;
    unsigned max_entry_count = 0;

    for (size_t i = 0; i < paging->view->cpu_count; i++) {
        const GuestmemCpu *cpu = &paging->view->cpus[i];
        uint64_t root = guestmem_cpu_get_root(paging, cpu);

        if (root != GUESTMEM_NO_FRAME &&
            (!best_cpu ||
             count_kernel_entries(paging, root) > max_entry_count)) {
            best_cpu = cpu;
            max_entry_count = count_kernel_entries(paging, root);
        }
    }
    return best_cpu;
}

/*
 * Count the tables below the first @entry_count entries of @table_gfn, without
 * reading those of level 0.
 */
static uint64_t count_tables(const GuestmemPaging *paging,
                             GuestmemFrameSet *visited_tables,
                             uint64_t table_gfn, int level,
                             unsigned entry_count)
{
    const uint64_t *entries =
        paging->view->get_page(paging->view->opaque, table_gfn);
    uint64_t table_count = 0;

    if (!entries || !guestmem_frame_set_add(visited_tables, table_gfn, 1)) {
        return 0;
    }
    for (unsigned i = 0; i < entry_count; i++) {
        uint64_t entry = GUINT64_FROM_LE(entries[i]);

        if (entry & GUESTMEM_PTE_PRESENT &&
            !guestmem_pte_get_run(paging, entry, level).frame_count) {
            table_count++;
            if (level > 1) {
                table_count +=
                    count_tables(paging, visited_tables,
                                 guestmem_pte_get_frame(paging, entry),
                                 level - 1, GUESTMEM_TABLE_ENTRIES);
            }
        }
    }
    return table_count;
}

static int compare_table_counts(const void *a, const void *b)
{
    const AddressSpace *x = a, *y = b;

    return (x->table_count > y->table_count) -
           (x->table_count < y->table_count);
}

GArray *guestmem_find_roots(const GuestmemPaging *paging,
                            const GuestmemCpu *cpu,
                            const GuestmemFrameSet *excluded_frames)
{
    g_autoptr(GuestmemFrameSet) visited_tables =
        guestmem_frame_set_new(paging->view);
    g_autoptr(GArray) spaces = g_array_new(false, false, sizeof(AddressSpace));
    GArray *roots = g_array_new(false, false, sizeof(uint64_t));
    uint64_t reference_root = guestmem_cpu_get_root(paging, cpu);
    unsigned shared_threshold =
        count_kernel_entries(paging, reference_root) / 2;
    /* Part of the kernel half is per process, but never the entry point. */
    uint64_t entry_point =
        guestmem_is_kernel_address(cpu->lstar) ? cpu->lstar : cpu->idt_base;
    unsigned index =
        guestmem_get_table_index(entry_point, paging->level_count - 1);
    uint64_t entry_point_table =
        guestmem_table_get_target(paging, reference_root, index);

    if (index < GUESTMEM_ROOT_HALF_ENTRIES ||
        entry_point_table == GUESTMEM_NO_FRAME) {
        return roots;
    }
    for (uint64_t gfn = 0;
         (gfn = guestmem_frame_set_find_absent(
              excluded_frames, gfn, UINT64_MAX)) != GUESTMEM_NO_FRAME;
         gfn++) {
        if (guestmem_table_get_target(paging, gfn, index) ==
                entry_point_table &&
            count_shared_entries(paging, reference_root, gfn,
                                 GUESTMEM_ROOT_HALF_ENTRIES) >
                shared_threshold) {
            AddressSpace space = { gfn,
                                   count_tables(paging, visited_tables, gfn,
                                                paging->level_count - 1,
                                                GUESTMEM_ROOT_HALF_ENTRIES) };

            g_array_append_val(spaces, space);
        }
    }
    g_array_sort(spaces, compare_table_counts);
    for (size_t i = 0; i < spaces->len; i++) {
        g_array_append_val(roots, g_array_index(spaces, AddressSpace, i).root);
    }
    return roots;
}
