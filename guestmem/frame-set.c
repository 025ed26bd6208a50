/*
 * A set of guest RAM frames, stored as bitmaps
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/frame-set.h"

#include "util/bitmap.h"

struct GuestmemFrameSet {
    const GuestmemView *view;
    uint64_t *bitmaps[]; /* one per RAM run, so holes take no memory */
};

/* Return the index of the first RAM run that ends after @gfn. */
static size_t find_ram_run_index(const GuestmemView *view, uint64_t gfn)
{
    size_t low = 0, high = view->ram_run_count;

    while (low < high) {
        size_t mid = (low + high) / 2;

        if (view->ram_runs[mid].gfn + view->ram_runs[mid].frame_count > gfn) {
            high = mid;
        } else {
            low = mid + 1;
        }
    }
    return low;
}

GuestmemFrameSet *guestmem_frame_set_new(const GuestmemView *view)
{
    GuestmemFrameSet *set =
        g_malloc(sizeof(*set) + view->ram_run_count * sizeof(set->bitmaps[0]));

    set->view = view;
    for (size_t i = 0; i < view->ram_run_count; i++) {
        set->bitmaps[i] = halite_bitmap_new(view->ram_runs[i].frame_count);
    }
    return set;
}

void guestmem_frame_set_free(GuestmemFrameSet *set)
{
    for (size_t i = 0; i < set->view->ram_run_count; i++) {
        g_free(set->bitmaps[i]);
    }
    g_free(set);
}

bool guestmem_frame_set_contains(const GuestmemFrameSet *set, uint64_t gfn)
{
    size_t i = find_ram_run_index(set->view, gfn);

    if (i == set->view->ram_run_count || gfn < set->view->ram_runs[i].gfn) {
        return false;
    }
    return halite_bitmap_test(set->bitmaps[i],
                              gfn - set->view->ram_runs[i].gfn);
}

uint64_t guestmem_frame_set_add(GuestmemFrameSet *set, uint64_t gfn,
                                uint64_t frame_count)
{
    const GuestmemView *view = set->view;
    uint64_t end_gfn = gfn + frame_count, added_count = 0;

    for (size_t i = find_ram_run_index(view, gfn);
         i < view->ram_run_count && view->ram_runs[i].gfn < end_gfn; i++) {
        const GuestmemRun *run = &view->ram_runs[i];

        added_count += halite_bitmap_set_range(
            set->bitmaps[i], MAX(gfn, run->gfn) - run->gfn,
            MIN(end_gfn - run->gfn, run->frame_count));
    }
    return added_count;
}

uint64_t guestmem_frame_set_add_runs(GuestmemFrameSet *set, const GArray *runs)
{
    uint64_t added_count = 0;

    for (size_t i = 0; i < runs->len; i++) {
        const GuestmemRun *run = &g_array_index(runs, GuestmemRun, i);

        added_count += guestmem_frame_set_add(set, run->gfn, run->frame_count);
    }
    return added_count;
}

uint64_t guestmem_frame_set_find_absent(const GuestmemFrameSet *set,
                                        uint64_t gfn, uint64_t end_gfn)
{
    const GuestmemView *view = set->view;

    for (size_t i = find_ram_run_index(view, gfn);
         i < view->ram_run_count && view->ram_runs[i].gfn < end_gfn; i++) {
        const GuestmemRun *run = &view->ram_runs[i];
        uint64_t end_bit = MIN(end_gfn - run->gfn, run->frame_count);
        uint64_t bit = halite_bitmap_find(
            set->bitmaps[i], false, MAX(gfn, run->gfn) - run->gfn, end_bit);

        if (bit < end_bit) {
            return run->gfn + bit;
        }
    }
    return GUESTMEM_NO_FRAME;
}

GArray *guestmem_frame_set_get_runs(const GuestmemFrameSet *set)
{
    GArray *runs = g_array_sized_new(false, false, sizeof(GuestmemRun), 16);

    for (size_t i = 0; i < set->view->ram_run_count; i++) {
        const GuestmemRun *ram_run = &set->view->ram_runs[i];
        uint64_t bit =
            halite_bitmap_find_next(set->bitmaps[i], 0, ram_run->frame_count);

        while (bit < ram_run->frame_count) {
            uint64_t end_bit = halite_bitmap_find(set->bitmaps[i], false, bit,
                                                  ram_run->frame_count);
            GuestmemRun run = { ram_run->gfn + bit, end_bit - bit };

            g_array_append_val(runs, run);
            bit = halite_bitmap_find_next(set->bitmaps[i], end_bit,
                                          ram_run->frame_count);
        }
    }
    return runs;
}

uint64_t guestmem_find_next_ram_frame(const GuestmemView *view, uint64_t gfn)
{
    size_t i = find_ram_run_index(view, gfn);

    return i < view->ram_run_count ? MAX(gfn, view->ram_runs[i].gfn)
                                   : GUESTMEM_NO_FRAME;
}
