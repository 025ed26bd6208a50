/*
 * Serve the faults of a CoW snapshot: trace them, and limit the copied pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_SAVE_LIVE_SAVE_H
#define HALITE_SAVE_LIVE_SAVE_H

#include "halite/save/cow-snapshot.h"
#include "image/progress.h"

#define HALITE_URGENT_CHUNKS_MAX 4

typedef struct HaliteLiveSave HaliteLiveSave;

typedef struct HaliteLiveSaveOptions {
    GArray *vcpu_tids; /* as for halite_vcpu_resolver_new() */
    unsigned trace_ms;
    uint64_t buffer_size; /* limit on copied pages; 0 for the default */
    HaliteProgress *progress;
    HaliteFatalErrorFn *fatal_error_cb;
    HaliteCowSnapshotMethod method;
} HaliteLiveSaveOptions;

/*
 * Create a snapshot as halite_cow_snapshot_new() does, and start its fault
 * threads; the guest may then run.  The buffer is reduced to fit the memory
 * budget.  Fail if its minimum size does not fit.
 */
HaliteLiveSave *halite_live_save_new(const GuestmemRamMap *ram_map,
                                     GuestmemRamMap *checkpoint, int uffd,
                                     const HaliteLiveSaveOptions *options,
                                     GError **error);

/*
 * Wait until the access trace reaches its time or page limit, or until
 * @should_continue returns false.
 */
void halite_live_save_trace_blocking(HaliteLiveSave *live_save,
                                     bool (*should_continue)(void *opaque),
                                     void *opaque);

/* End the access trace, and return its page order. */
GArray *halite_live_save_take_trace(HaliteLiveSave *live_save);

/*
 * From the saving thread: if the buffer is nearly full, store chunk indexes in
 * @chunks and return their count.  The caller should save those chunks
 * immediately, and then release each.
 */
unsigned
halite_live_save_get_urgent_chunks(HaliteLiveSave *live_save,
                                   uint32_t chunks[HALITE_URGENT_CHUNKS_MAX]);
void halite_live_save_release_chunk(HaliteLiveSave *live_save,
                                    uint32_t chunk_index);

/*
 * Fail if the save has been aborted, which is preferred to a long stall of the
 * guest.  On success, all that was read from the checkpoint before this call is
 * valid.  Any thread.
 */
[[nodiscard]] bool halite_live_save_check(HaliteLiveSave *live_save,
                                          GError **error);

/* Invalidate the checkpoint.  @reason is borrowed.  Any thread. */
void halite_live_save_abort(HaliteLiveSave *live_save, const char *reason);

/* Call before RAM is discarded.  Any thread. */
void halite_live_save_discard_range(HaliteLiveSave *live_save, const void *host,
                                    size_t size);

/* As halite_cow_snapshot_end_blocking(). */
[[nodiscard]] bool halite_live_save_end_blocking(HaliteLiveSave *live_save,
                                                 bool unpinned);
void halite_live_save_free(HaliteLiveSave *live_save);

#endif
