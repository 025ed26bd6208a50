/*
 * A capture of a guest's CPU registers and physical memory mappings
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_GUEST_H
#define GUESTMEM_GUEST_H

#include "guestmem/ram-map.h"
#include "guestmem/view.h"

#define GUESTMEM_NO_PAGE UINT32_MAX

/* The frames of @run are consecutive pages of the RAM map, from @page on. */
typedef struct GuestmemMapping {
    GuestmemRun run;
    uint32_t first_page;
} GuestmemMapping;

typedef struct GuestmemGuest {
    GArray *mappings;      /* GuestmemMapping, ascending, main RAM only */
    GArray *runs;          /* GuestmemRun, one for each of @mappings */
    GArray *cpus;          /* GuestmemCpu */
    uint64_t note_address; /* of the vmcoreinfo note */
    uint32_t note_size;    /* 0 if there is no note */
} GuestmemGuest;

void guestmem_guest_init(GuestmemGuest *guest);
void guestmem_guest_clear(GuestmemGuest *guest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GuestmemGuest, guestmem_guest_clear)

/* Mappings must be added in ascending order of their frames. */
void guestmem_guest_add_mapping(GuestmemGuest *guest, GuestmemMapping mapping);

/* How a scan of the guest's kernel structures reads RAM.  All is borrowed. */
typedef struct GuestmemRamScan {
    const GuestmemGuest *guest;
    const GuestmemRamMap *ram_map; /* in which @guest was captured */
    /* Optional: pages with a clear bit read as zeros, without an access. */
    const uint64_t *touched;
    /* Optional: pages for which this is true are not RAM to the scan. */
    bool (*is_unplugged)(const GuestmemRamMap *ram_map, uint32_t page);
} GuestmemRamScan;

/* Return a view that reads frames as @scan specifies, and borrows it. */
GuestmemView guestmem_ram_scan_get_view(GuestmemRamScan *scan);

/* Return the page that is mapped at frame @gfn, or GUESTMEM_NO_PAGE. */
uint32_t guestmem_guest_find_page(const GuestmemGuest *guest, uint64_t gfn);

/* Iterate over the pages of @runs, from a GuestmemFrameSet of @guest's view. */
#define GUESTMEM_FOREACH_PAGE(page, guest, runs)                         \
    for (const GuestmemRun *run_ = (const GuestmemRun *)(runs)->data,    \
                           *last_ = run_ + (runs)->len;                  \
         run_ != last_; run_++)                                          \
        for (uint64_t page = guestmem_guest_find_page(guest, run_->gfn), \
                      end_ = (page) + run_->frame_count;                 \
             (page) < end_; (page)++)

#endif
