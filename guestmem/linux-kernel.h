/*
 * Read a Linux guest's memory management structures
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_LINUX_KERNEL_H
#define GUESTMEM_LINUX_KERNEL_H

#include "guestmem/page-tables.h"
#include "guestmem/vmcoreinfo.h"

/* __START_KERNEL_map: the base of the kernel image and module mappings */
#define GUESTMEM_KERNEL_IMAGE_BASE 0xffffffff80000000ULL

typedef struct GuestmemKernel {
    GuestmemVmcoreinfo info;
    GuestmemPaging paging;
    uint64_t root;    /* the frame of init_top_pgt */
    uint64_t vmemmap; /* the address of frame 0's struct page */

    /* The last translated page, and the last section found to be online */
    uint64_t cached_address;
    const char *cached_page;
    uint64_t cached_section;
} GuestmemKernel;

/* A struct list_head */
typedef struct GuestmemListHead {
    uint64_t next, prev;
} GuestmemListHead;

/* Fields of a struct page; most are in unions that @flags and @type select. */
typedef struct GuestmemStructPage {
    uint64_t flags, mapping, private, compound_head;
    uint32_t refcount, type;
} GuestmemStructPage;

/*
 * Initialize @kernel.  Fail unless the guest's vmcoreinfo describes the kernel
 * that all started CPUs are running.
 */
[[nodiscard]] bool guestmem_kernel_open(GuestmemKernel *kernel,
                                        const GuestmemView *view,
                                        GError **error);

static inline uint64_t guestmem_kernel_gfn_to_page(const GuestmemKernel *kernel,
                                                   uint64_t gfn)
{
    return kernel->vmemmap + gfn * kernel->info.struct_page_size;
}

/* Return the frame whose struct page is at @address, or GUESTMEM_NO_FRAME. */
uint64_t guestmem_kernel_page_to_gfn(const GuestmemKernel *kernel,
                                     uint64_t address);

/*
 * Fail if @gfn's memory section is not online, because its struct pages may be
 * uninitialized.
 */
[[nodiscard]] bool guestmem_kernel_read_struct_page(GuestmemKernel *kernel,
                                                    uint64_t gfn,
                                                    GuestmemStructPage *page);

[[nodiscard]] bool guestmem_kernel_read_list_head(GuestmemKernel *kernel,
                                                  uint64_t address,
                                                  GuestmemListHead *links);

typedef bool GuestmemFreeListFn(void *opaque, uint64_t head_address,
                                unsigned order, GError **error);

/* Call @fn for each of the buddy allocator's free lists, until it fails. */
bool guestmem_kernel_foreach_free_list(GuestmemKernel *kernel,
                                       GuestmemFreeListFn *fn, void *opaque,
                                       GError **error);

#endif
