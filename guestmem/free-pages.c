/*
 * Find a Linux guest's free pages from its buddy allocator's free lists
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/free-pages.h"

#include <inttypes.h>

#include "guestmem/frame-set.h"
#include "guestmem/linux-kernel.h"
#include "util/error.h"

/*
 * A CPU that is stopped inside the allocator can leave one list partially
 * updated and one block without its buddy marker.
 */
static constexpr size_t MAX_INCONSISTENCIES_PER_CPU = 2;

typedef struct FreeListScan {
    GuestmemKernel kernel;
    GuestmemFrameSet *free_frames;
    size_t inconsistency_count;
} FreeListScan;

static bool record_inconsistency(FreeListScan *scan, GError **error)
{
    size_t max_count =
        MAX_INCONSISTENCIES_PER_CPU * scan->kernel.paging.view->cpu_count;

    scan->inconsistency_count++;
    return scan->inconsistency_count <= max_count ||
           halite_fail_unsupported(
               error,
               "the guest's free lists are inconsistent: found %zu broken "
               "lists or mismatched blocks, expected at most %zu",
               scan->inconsistency_count, max_count);
}

static bool add_free_block(FreeListScan *scan, uint64_t gfn, unsigned order,
                           GError **error)
{
    uint64_t frame_count = 1ULL << order;
    GuestmemStructPage page;

    if (gfn % frame_count) {
        return halite_fail_unsupported(
            error,
            "free block at frame 0x%" PRIx64
            " is misaligned: expected a multiple of 0x%" PRIx64,
            gfn, frame_count);
    }
    if (!guestmem_kernel_read_struct_page(&scan->kernel, gfn, &page)) {
        return halite_fail_unsupported(
            error,
            "free block at frame 0x%" PRIx64
            " is not online, or its struct page is unreadable",
            gfn);
    }
    if (page.type != (uint32_t)scan->kernel.info.buddy_type ||
        page.private != order || page.refcount) {
        return record_inconsistency(scan, error);
    }
    if (guestmem_frame_set_add(scan->free_frames, gfn, frame_count) !=
        frame_count) {
        return halite_fail_unsupported(
            error,
            "free block at frame 0x%" PRIx64
            " (order %u) overlaps another or is not RAM",
            gfn, order);
    }
    return true;
}

/*
 * Add the blocks of the list at @head_address for as long as each links back to
 * its predecessor, which also rules out a cycle.  Set @complete if the walk
 * returns to the head.
 */
static bool walk_free_list(FreeListScan *scan, uint64_t head_address,
                           GuestmemListHead links, unsigned order, bool forward,
                           bool *complete, GError **error)
{
    GuestmemKernel *kernel = &scan->kernel;

    *complete = false;
    for (uint64_t previous_address = head_address, entry_address;;
         previous_address = entry_address) {
        uint64_t gfn;

        entry_address = forward ? links.next : links.prev;
        if (!guestmem_kernel_read_list_head(kernel, entry_address, &links) ||
            (forward ? links.prev : links.next) != previous_address) {
            return true;
        }
        if (entry_address == head_address) {
            *complete = true;
            return true;
        }
        /* Compaction temporarily moves blocks to a list head on its stack. */
        gfn = guestmem_kernel_page_to_gfn(
            kernel, entry_address - kernel->info.page_lru_offset);
        if (gfn == GUESTMEM_NO_FRAME) {
            return true;
        }
        if (!add_free_block(scan, gfn, order, error)) {
            return false;
        }
    }
}

static bool add_free_list(void *opaque, uint64_t head_address, unsigned order,
                          GError **error)
{
    FreeListScan *scan = opaque;
    GuestmemListHead links;
    bool complete;

    if (!guestmem_kernel_read_list_head(&scan->kernel, head_address, &links)) {
        return halite_fail_unsupported(
            error,
            "the guest's free list of order %u is unreadable at 0x%" PRIx64,
            order, head_address);
    }
    if (!links.next && !links.prev) {
        return true; /* a zone that was never populated */
    }
    if (!walk_free_list(scan, head_address, links, order, true, &complete,
                        error)) {
        return false;
    }
    /* Reach the blocks after a broken link by walking backwards. */
    return complete || (record_inconsistency(scan, error) &&
                        walk_free_list(scan, head_address, links, order, false,
                                       &complete, error));
}

/* Fail if a frame that is known to be in use was found on a free list. */
static bool check_used_frames(const FreeListScan *scan, GError **error)
{
    const GuestmemPaging *paging = &scan->kernel.paging;
    const GuestmemView *view = paging->view;

    if (guestmem_frame_set_contains(scan->free_frames,
                                    view->note_address >> GUESTMEM_PAGE_BITS)) {
        return halite_fail_unsupported(
            error,
            "the vmcoreinfo note is in a free page (address 0x%" PRIx64 ")",
            view->note_address);
    }
    for (size_t i = 0; i < view->cpu_count; i++) {
        const GuestmemCpu *cpu = &view->cpus[i];

        if (!guestmem_cpu_is_unstarted(view, cpu) &&
            guestmem_frame_set_contains(
                scan->free_frames, guestmem_pte_get_frame(paging, cpu->cr3))) {
            return halite_fail_unsupported(
                error, "CPU %zu's CR3 is in a free page (CR3 0x%" PRIx64 ")", i,
                cpu->cr3);
        }
    }
    return true;
}

/*
 * A buddy marker is not sufficient: an uninitialized struct page can contain
 * one from the previous boot.  Therefore start from the allocator's free lists.
 */
GArray *guestmem_find_free_pages(const GuestmemView *view, GError **error)
{
    g_autoptr(GuestmemFrameSet) free_frames = guestmem_frame_set_new(view);
    FreeListScan scan = { .free_frames = free_frames };

    if (!guestmem_kernel_open(&scan.kernel, view, error) ||
        !guestmem_kernel_foreach_free_list(&scan.kernel, add_free_list, &scan,
                                           error) ||
        !check_used_frames(&scan, error)) {
        return nullptr;
    }
    return guestmem_frame_set_get_runs(free_frames);
}
