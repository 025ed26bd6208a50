/*
 * Classify a Linux guest's frames by their struct page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_PAGE_TYPES_H
#define GUESTMEM_PAGE_TYPES_H

#include "guestmem/frame-set.h"
#include "guestmem/linux-kernel.h"

typedef enum GuestmemPageType {
    GUESTMEM_PAGE_TYPE_SLAB,
    GUESTMEM_PAGE_TYPE_KERNEL,       /* the kernel's other allocations */
    GUESTMEM_PAGE_TYPE_UNREFERENCED, /* unreferenced, as on the per-CPU free
                                        lists */
    GUESTMEM_PAGE_TYPE_MEMMAP,       /* struct pages in use or needed soon */
    GUESTMEM_PAGE_TYPE_ACTIVE,       /* active and referenced page cache */
    GUESTMEM_PAGE_TYPE_SHARED, /* shared or anonymous memory, mapped or not */
    GUESTMEM_PAGE_TYPE_OTHER,
} GuestmemPageType;

/* A heuristic.  It may affect performance, never correctness. */
typedef struct GuestmemPageTypes {
    GuestmemKernel kernel;
    GuestmemFrameSet *frame_sets[GUESTMEM_PAGE_TYPE_OTHER];
    GuestmemFrameSet *non_kernel_frames; /* not slab, kernel or unreferenced */
} GuestmemPageTypes;

/*
 * @free_runs is from guestmem_find_free_pages(), or NULL to call that here.
 * Return NULL if the guest has no usable vmcoreinfo.
 */
GuestmemPageTypes *guestmem_page_types_new(const GuestmemView *view,
                                           const GArray *free_runs);
void guestmem_page_types_free(GuestmemPageTypes *page_types);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GuestmemPageTypes, guestmem_page_types_free)

#endif
