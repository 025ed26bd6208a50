/*
 * State and helpers that the CoW snapshot methods share
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_SAVE_COW_SNAPSHOT_INTERNAL_H
#define HALITE_SAVE_COW_SNAPSHOT_INTERNAL_H

#include "halite/save/cow-snapshot.h"
#include "util/thread.h"

#define HALITE_COW_SNAPSHOT_LOCK_COUNT 64

/* Operations that take a page or a fault run with its chunk lock held. */
typedef struct HaliteCowSnapshotOps {
    size_t instance_size;
    HaliteUserfaultScope scope;

    /* RAM is already registered.  On failure, undo all but the allocations. */
    bool (*start)(HaliteCowSnapshot *snapshot, GuestmemRamMap *checkpoint,
                  GError **error);
    /* Serve @fault, which lies in the group [@first_page, @end_page). */
    bool (*serve_fault)(HaliteCowSnapshot *snapshot, const HaliteFault *fault,
                        uint32_t first_page, uint32_t end_page);
    /* Make all pages of a chunk accessible, and free their copies. */
    void (*release_chunk)(HaliteCowSnapshot *snapshot,
                          const GuestmemRegion *region, uint32_t first_page);
    /* Precedes a discard.  Return whether the checkpoint stays valid. */
    bool (*discard_pages)(HaliteCowSnapshot *snapshot,
                          const GuestmemRegion *region, uint32_t first_page,
                          uint32_t end_page);
    /* Make all RAM accessible, and join the fault threads. */
    void (*end)(HaliteCowSnapshot *snapshot, bool unpinned);
    void (*finalize)(HaliteCowSnapshot *snapshot);
} HaliteCowSnapshotOps;

extern const HaliteCowSnapshotOps halite_cow_snapshot_remap_ops,
    halite_cow_snapshot_protect_ops;

typedef struct HaliteCowSnapshotChunk {
    _Atomic uint16_t copied_count;
    bool released, has_discards;
    bool was_full;       /* each page was resident, and not shared */
    bool needs_collapse; /* the snapshot has left small pages in it */
} HaliteCowSnapshotChunk;

/* The first member of each method's instance */
struct HaliteCowSnapshot {
    const HaliteCowSnapshotOps *ops;
    const GuestmemRamMap *ram_map;
    bool keeps_checkpoint;
    HaliteFatalErrorFn *fatal_error_cb;
    HaliteUserfault *userfault;
    _Atomic uint64_t copied_count;
    _Atomic bool discard_pending; /* a thread may be waiting for a chunk lock */
    _Atomic bool protection_lost;

    /* A chunk's entries in these change only under its lock. */
    HaliteCowSnapshotChunk *chunks;
    uint64_t *copied;       /* also set for released and discarded pages */
    uint64_t *was_resident; /* valid once the chunk is released */
    pthread_mutex_t locks[HALITE_COW_SNAPSHOT_LOCK_COUNT];
};

#define HALITE_COW_SNAPSHOT_LOCK_CHUNK(snapshot, page)                   \
    HALITE_LOCK_GUARD(&(snapshot)->locks[(page) / GUESTMEM_CHUNK_PAGES % \
                                         HALITE_COW_SNAPSHOT_LOCK_COUNT])

static inline HaliteCowSnapshotChunk *
halite_cow_snapshot_get_chunk(HaliteCowSnapshot *snapshot, uint32_t page)
{
    return &snapshot->chunks[page / GUESTMEM_CHUNK_PAGES];
}

/*
 * With the chunk lock held: mark pages of one chunk as copied, and count them.
 */
void halite_cow_snapshot_mark_copied(HaliteCowSnapshot *snapshot,
                                     uint32_t first_page, uint32_t end_page);

/*
 * With the chunk lock held: record which pages are resident in @original, the
 * chunk at @first_page.
 */
void halite_cow_snapshot_record_residency(HaliteCowSnapshot *snapshot,
                                          const GuestmemHostMemory *original,
                                          uint32_t first_page);

/* Release every chunk, on as many threads as the budget allows. */
void halite_cow_snapshot_release_all_blocking(HaliteCowSnapshot *snapshot);

#endif
