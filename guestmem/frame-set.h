/*
 * A set of guest RAM frames, stored as bitmaps
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_FRAME_SET_H
#define GUESTMEM_FRAME_SET_H

#include "guestmem/view.h"

#define GUESTMEM_NO_FRAME UINT64_MAX

typedef struct GuestmemFrameSet GuestmemFrameSet;

/* Return an empty set.  @view must outlive it. */
GuestmemFrameSet *guestmem_frame_set_new(const GuestmemView *view);
void guestmem_frame_set_free(GuestmemFrameSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GuestmemFrameSet, guestmem_frame_set_free)

bool guestmem_frame_set_contains(const GuestmemFrameSet *set, uint64_t gfn);

/* Both return the number of frames that are RAM and were not yet in @set. */
uint64_t guestmem_frame_set_add(GuestmemFrameSet *set, uint64_t gfn,
                                uint64_t frame_count);
uint64_t guestmem_frame_set_add_runs(GuestmemFrameSet *set, const GArray *runs);

/*
 * Return the first RAM frame in [@gfn, @end_gfn) that is not in @set, or
 * GUESTMEM_NO_FRAME.
 */
uint64_t guestmem_frame_set_find_absent(const GuestmemFrameSet *set,
                                        uint64_t gfn, uint64_t end_gfn);

/*
 * Return the members as an ascending array of GuestmemRun.  Each run lies
 * within one of the view's RAM runs.
 */
GArray *guestmem_frame_set_get_runs(const GuestmemFrameSet *set);

/* Return the first RAM frame at or after @gfn, or GUESTMEM_NO_FRAME. */
uint64_t guestmem_find_next_ram_frame(const GuestmemView *view, uint64_t gfn);

#endif
