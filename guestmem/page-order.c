/*
 * Order a guest's pages by predicted time of first access
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/page-order.h"

#include "guestmem/address-spaces.h"
#include "guestmem/page-types.h"

static constexpr unsigned STACK_PAGES = 4;
static constexpr unsigned PER_CPU_PAGES = 64;
static constexpr uint64_t GIB = 1ULL << 30;

/* Classes of mappings that are emitted after the page table walk */
typedef enum DeferredClass {
    DEFERRED_USER_HUGE,
    DEFERRED_KERNEL_HUGE,
    DEFERRED_IDLE,
    DEFERRED_CLASS_COUNT,
} DeferredClass;

typedef struct OrderState {
    GuestmemPaging paging;
    const GuestmemPageTypes *page_types; /* NULL without vmcoreinfo */
    uint64_t kernel_text_address;        /* any address in the kernel image */
    uint64_t direct_map_address; /* base address; 0 until the walk finds it */

    GuestmemOrderFn *fn;
    void *opaque;
    GuestmemTier tier;
    GuestmemFrameSet *excluded_frames; /* already emitted, or free */

    /* Each table and each mapping is visited once, even if it is shared. */
    GuestmemFrameSet *visited_tables;
    GuestmemFrameSet *visited_mappings[2][3];    /* by accessed bit and level */
    GArray *deferred_runs[DEFERRED_CLASS_COUNT]; /* of GuestmemRun */
} OrderState;

static void emit_frame(OrderState *state, uint64_t gfn)
{
    if (guestmem_frame_set_add(state->excluded_frames, gfn, 1)) {
        state->fn(state->opaque, state->tier, gfn);
    }
}

static void emit_run(OrderState *state, GuestmemRun run)
{
    for (uint64_t gfn = run.gfn;
         (gfn = guestmem_frame_set_find_absent(state->excluded_frames, gfn,
                                               run.gfn + run.frame_count)) !=
         GUESTMEM_NO_FRAME;
         gfn++) {
        emit_frame(state, gfn);
    }
}

static void emit_runs(OrderState *state, const GArray *runs)
{
    for (size_t i = 0; i < runs->len; i++) {
        emit_run(state, g_array_index(runs, GuestmemRun, i));
    }
}

static void emit_page_type(OrderState *state, GuestmemPageType type)
{
    if (state->page_types) {
        g_autoptr(GArray) runs =
            guestmem_frame_set_get_runs(state->page_types->frame_sets[type]);

        emit_runs(state, runs);
    }
}

/* Emit @page_count pages from @address, and the page tables that map them. */
static void emit_virtual_range(OrderState *state, uint64_t root,
                               uint64_t address, unsigned page_count)
{
    for (unsigned i = 0; i < page_count; i++) {
        GuestmemWalkPath path;

        if (guestmem_translate_address(&state->paging, root,
                                       address + i * GUESTMEM_PAGE_SIZE,
                                       &path) != GUESTMEM_NO_FRAME) {
            for (int j = 0; j < path.length; j++) {
                emit_frame(state, path.gfn[j]);
            }
        }
    }
}

static void emit_cpu_pages(OrderState *state, const GuestmemCpu *cpu,
                           uint64_t root)
{
    emit_frame(state, root);
    emit_virtual_range(state, root, cpu->rip, 2);
    emit_virtual_range(state, root, cpu->rsp - GUESTMEM_PAGE_SIZE, STACK_PAGES);
    emit_virtual_range(state, root, cpu->gdt_base, 1);
    emit_virtual_range(state, root, cpu->idt_base, 1);
    emit_virtual_range(state, root, cpu->tss_base, 1);
    emit_virtual_range(state, root, cpu->lstar, 1);
    emit_virtual_range(state, root,
                       guestmem_is_kernel_address(cpu->gs_base)
                           ? cpu->gs_base
                           : cpu->kernel_gs_base,
                       PER_CPU_PAGES);
}

static void emit_resume_set(OrderState *state)
{
    const GuestmemView *view = state->paging.view;

    for (size_t i = 0; i < view->cpu_count; i++) {
        const GuestmemCpu *cpu = &view->cpus[i];
        uint64_t root = guestmem_cpu_get_root(&state->paging, cpu);

        if (root != GUESTMEM_NO_FRAME) {
            emit_cpu_pages(state, cpu, root);
            if (guestmem_root_has_pti_user_root(&state->paging, root)) {
                emit_cpu_pages(state, cpu, root + 1);
            }
        }
    }
}

/* Linux's direct map starts at a 1 GiB boundary, below its other mappings. */
static bool is_in_direct_map(OrderState *state, uint64_t address, uint64_t gfn)
{
    if (!state->direct_map_address && gfn == 0 && address % GIB == 0) {
        state->direct_map_address = address;
    }
    return state->direct_map_address &&
           address - state->direct_map_address == gfn << GUESTMEM_PAGE_BITS;
}

static bool is_in_kernel_image(const OrderState *state, uint64_t address)
{
    return address / GIB == state->kernel_text_address / GIB;
}

static void visit_mapping(OrderState *state, uint64_t address, GuestmemRun run,
                          int level, bool accessed)
{
    bool is_kernel = guestmem_is_kernel_address(address);
    uint64_t first_ram_gfn =
        guestmem_find_next_ram_frame(state->paging.view, run.gfn);

    if (is_kernel && is_in_direct_map(state, address, run.gfn)) {
        return;
    }
    /* Leave these to the page types, which select the needed struct pages. */
    if (is_kernel && state->page_types &&
        (level ? !is_in_kernel_image(state, address)
               : guestmem_frame_set_contains(
                     state->page_types->non_kernel_frames, run.gfn))) {
        return;
    }
    if (first_ram_gfn - run.gfn >= run.frame_count ||
        !guestmem_frame_set_add(state->visited_mappings[accessed][level],
                                first_ram_gfn, 1)) {
        return;
    }
    if (!accessed) {
        g_array_append_val(state->deferred_runs[DEFERRED_IDLE], run);
    } else if (!level || (is_kernel && is_in_kernel_image(state, address))) {
        emit_run(state, run);
    } else {
        g_array_append_val(state->deferred_runs[is_kernel ? DEFERRED_KERNEL_HUGE
                                                          : DEFERRED_USER_HUGE],
                           run);
    }
}

static void walk_table(OrderState *state, uint64_t table_gfn, int level,
                       uint64_t base_address);

static void walk_entries(OrderState *state, uint64_t table_gfn, int level,
                         uint64_t base_address, unsigned first_index,
                         unsigned end_index)
{
    const GuestmemPaging *paging = &state->paging;
    const uint64_t *entries =
        paging->view->get_page(paging->view->opaque, table_gfn);

    for (uint64_t i = first_index; entries && i < end_index; i++) {
        uint64_t entry = GUINT64_FROM_LE(entries[i]);
        uint64_t address = base_address | i << guestmem_get_level_shift(level);
        GuestmemRun run;

        if (!(entry & GUESTMEM_PTE_PRESENT)) {
            continue;
        }
        run = guestmem_pte_get_run(paging, entry, level);
        if (run.frame_count) {
            visit_mapping(state, address, run, level,
                          entry & GUESTMEM_PTE_ACCESSED);
        } else {
            walk_table(state, guestmem_pte_get_frame(paging, entry), level - 1,
                       address);
        }
    }
}

static void walk_table(OrderState *state, uint64_t table_gfn, int level,
                       uint64_t base_address)
{
    if (guestmem_frame_set_add(state->visited_tables, table_gfn, 1)) {
        emit_frame(state, table_gfn);
        walk_entries(state, table_gfn, level, base_address, 0,
                     GUESTMEM_TABLE_ENTRIES);
    }
}

static void walk_kernel_half(OrderState *state, uint64_t root)
{
    int level_count = state->paging.level_count;

    walk_entries(state, root, level_count - 1,
                 UINT64_MAX << guestmem_get_level_shift(level_count),
                 GUESTMEM_ROOT_HALF_ENTRIES, GUESTMEM_TABLE_ENTRIES);
}

static void walk_address_space(OrderState *state, uint64_t root)
{
    emit_frame(state, root);
    if (guestmem_root_has_pti_user_root(&state->paging, root)) {
        emit_frame(state, root + 1);
    }
    walk_entries(state, root, state->paging.level_count - 1, 0, 0,
                 GUESTMEM_ROOT_HALF_ENTRIES);
    walk_kernel_half(state, root);
}

static void emit_tiers(OrderState *state, const GuestmemCpu *kernel_cpu)
{
    const GuestmemPaging *paging = &state->paging;
    const GuestmemPageTypes *page_types = state->page_types;
    g_autoptr(GArray) running_roots =
        g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) roots = guestmem_find_roots(
        paging, kernel_cpu,
        page_types ? page_types->non_kernel_frames : state->excluded_frames);

    for (size_t i = 0; i < paging->view->cpu_count; i++) {
        uint64_t root = guestmem_cpu_get_root(paging, &paging->view->cpus[i]);

        if (root != GUESTMEM_NO_FRAME) {
            g_array_append_val(running_roots, root);
        }
    }
    g_array_prepend_vals(roots, running_roots->data, running_roots->len);
    /* Windows maps a root into itself: do not walk it as a lower table. */
    for (size_t i = 0; i < roots->len; i++) {
        guestmem_frame_set_add(state->visited_tables,
                               g_array_index(roots, uint64_t, i), 1);
    }

    state->tier = GUESTMEM_TIER_RESUME;
    emit_resume_set(state);

    state->tier = GUESTMEM_TIER_RECENT;
    walk_kernel_half(state, guestmem_cpu_get_root(paging, kernel_cpu));
    emit_page_type(state, GUESTMEM_PAGE_TYPE_SLAB);
    emit_page_type(state, GUESTMEM_PAGE_TYPE_KERNEL);
    emit_page_type(state, GUESTMEM_PAGE_TYPE_MEMMAP);
    for (size_t i = 0; i < roots->len; i++) {
        walk_address_space(state, g_array_index(roots, uint64_t, i));
    }
    emit_page_type(state, GUESTMEM_PAGE_TYPE_UNREFERENCED);
    emit_page_type(state, GUESTMEM_PAGE_TYPE_ACTIVE);
    emit_runs(state, state->deferred_runs[DEFERRED_USER_HUGE]);
    emit_runs(state, state->deferred_runs[DEFERRED_KERNEL_HUGE]);

    state->tier = GUESTMEM_TIER_MAPPED;
    emit_runs(state, state->deferred_runs[DEFERRED_IDLE]);
    emit_page_type(state, GUESTMEM_PAGE_TYPE_SHARED);
}

bool guestmem_order_pages(const GuestmemView *view, const GArray *free_runs,
                          GuestmemOrderFn *fn, void *opaque)
{
    g_autoptr(GuestmemPageTypes) page_types =
        guestmem_page_types_new(view, free_runs);
    g_autoptr(GPtrArray) frame_sets =
        g_ptr_array_new_with_free_func((GDestroyNotify)guestmem_frame_set_free);
    OrderState state = { .paging.view = view,
                         .page_types = page_types,
                         .fn = fn,
                         .opaque = opaque };
    const GuestmemCpu *cpu;

    if (page_types) {
        state.paging = page_types->kernel.paging;
    }
    for (size_t i = 0; i < view->cpu_count && !state.paging.level_count; i++) {
        state.paging.level_count =
            guestmem_cpu_get_paging_levels(&view->cpus[i]);
    }
    cpu = state.paging.level_count ? guestmem_find_kernel_cpu(&state.paging)
                                   : nullptr;
    if (!cpu) {
        return false;
    }
    state.kernel_text_address = cpu->lstar;

    g_ptr_array_add(frame_sets,
                    state.excluded_frames = guestmem_frame_set_new(view));
    g_ptr_array_add(frame_sets,
                    state.visited_tables = guestmem_frame_set_new(view));
    for (size_t i = 0; i < G_N_ELEMENTS(state.visited_mappings[0]); i++) {
        g_ptr_array_add(frame_sets, state.visited_mappings[false][i] =
                                        guestmem_frame_set_new(view));
        g_ptr_array_add(frame_sets, state.visited_mappings[true][i] =
                                        guestmem_frame_set_new(view));
    }
    if (free_runs) {
        guestmem_frame_set_add_runs(state.excluded_frames, free_runs);
        guestmem_frame_set_add_runs(state.visited_tables, free_runs);
    }
    for (int i = 0; i < DEFERRED_CLASS_COUNT; i++) {
        state.deferred_runs[i] = g_array_new(false, false, sizeof(GuestmemRun));
    }
    emit_tiers(&state, cpu);
    for (int i = 0; i < DEFERRED_CLASS_COUNT; i++) {
        g_array_unref(state.deferred_runs[i]);
    }
    return true;
}
