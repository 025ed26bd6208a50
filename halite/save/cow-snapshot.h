/*
 * A copy-on-access snapshot of a running guest's RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_SAVE_COW_SNAPSHOT_H
#define HALITE_SAVE_COW_SNAPSHOT_H

#include "halite/userfault.h"

/*
 * The snapshot preserves the checkpoint: the content of RAM at its creation.
 * The guest's first access to a page faults, and the page is copied.  Both
 * copies exist until the 2 MiB chunk that contains the page is released.  Any
 * number of threads may serve faults, release chunks and discard ranges.
 */
typedef struct HaliteCowSnapshot HaliteCowSnapshot;

typedef enum HaliteCowSnapshotMethod {
    /* Move the page tables with mremap().  Reads fault, and can be traced. */
    HALITE_COW_SNAPSHOT_REMAP,
    /* Write-protect RAM in place.  This keeps the pages that KSM has merged. */
    HALITE_COW_SNAPSHOT_PROTECT,
} HaliteCowSnapshotMethod;

/*
 * No page of @ram_map may be pinned, and @ram_map must outlive the result.
 * Takes ownership of @uffd.  @checkpoint is a copy of @ram_map, and is
 * redirected to the preserved content.  With HALITE_COW_SNAPSHOT_REMAP it may
 * be NULL, and no content is preserved.  On failure RAM is unchanged.
 */
HaliteCowSnapshot *halite_cow_snapshot_new(HaliteCowSnapshotMethod method,
                                           const GuestmemRamMap *ram_map,
                                           GuestmemRamMap *checkpoint, int uffd,
                                           HaliteFatalErrorFn *fatal_error_cb,
                                           GError **error);

/* Its fault callback must call halite_cow_snapshot_serve_fault(). */
HaliteUserfault *halite_cow_snapshot_get_userfault(HaliteCowSnapshot *snapshot);

/*
 * Make @fault's page accessible to the guest, and possibly other pages in its
 * aligned group of @group_page_count.  Return false if the page could not be
 * copied: the caller must then abandon the checkpoint, release the chunk and
 * call this again.
 */
bool halite_cow_snapshot_serve_fault(HaliteCowSnapshot *snapshot,
                                     const HaliteFault *fault,
                                     unsigned group_page_count);

/* Count the pages that have two copies, in all RAM or in one chunk. */
uint64_t
halite_cow_snapshot_count_copied_pages(const HaliteCowSnapshot *snapshot);
unsigned
halite_cow_snapshot_count_chunk_copies(const HaliteCowSnapshot *snapshot,
                                       uint32_t chunk_index);

/* Make all pages of a chunk accessible, and free its part of the checkpoint. */
void halite_cow_snapshot_release_chunk(HaliteCowSnapshot *snapshot,
                                       uint32_t chunk_index);

/* Call before RAM is discarded.  Return whether the checkpoint stays valid. */
[[nodiscard]] bool
halite_cow_snapshot_discard_range(HaliteCowSnapshot *snapshot, const void *host,
                                  size_t size);

/*
 * Release all chunks, restore the previous residency and huge pages, and stop
 * serving faults.  This is faster with @unpinned, by which the caller
 * guarantees that nothing pins or discards RAM.  Return false if the guest
 * could have modified the checkpoint without a fault.
 */
[[nodiscard]] bool halite_cow_snapshot_end_blocking(HaliteCowSnapshot *snapshot,
                                                    bool unpinned);

/* Requires halite_cow_snapshot_end_blocking() first. */
void halite_cow_snapshot_free(HaliteCowSnapshot *snapshot);

#endif
