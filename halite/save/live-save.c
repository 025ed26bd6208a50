/*
 * Serve the faults of a CoW snapshot: trace them, and limit the copied pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * The buffer is the memory for copied pages.  When it is half full, the access
 * trace ends.  At three quarters, the saving thread saves and releases chunks
 * out of order.  When it is full, faults wait for that.
 */
#include "halite/save/live-save.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/parameter-table.h"
#include "halite/access-trace.h"
#include "halite/save/trace-hooks.h"
#include "util/budget.h"
#include "util/headroom.h"
#include "util/thread.h"

static constexpr uint64_t DEFAULT_HALITE_BUFFER_SIZE_MIN = 64 << 20;
/* Pages that one fault copies after the access trace has ended */
static constexpr unsigned UNTRACED_GROUP_PAGES = 16;
static constexpr int STALL_TIMEOUT_SECONDS = 2;
static constexpr int BUFFER_POLL_US = 200;
static constexpr int TRACE_POLL_US = 2000;

/*
 * Pages that can be copied after the buffer's limit was checked: one chunk that
 * is being released, and one group for each fault thread
 */
static constexpr unsigned IN_FLIGHT_PAGES_MAX =
    GUESTMEM_CHUNK_PAGES + HALITE_FAULT_THREADS_MAX * UNTRACED_GROUP_PAGES;
static_assert(IN_FLIGHT_PAGES_MAX <
              HALITE_BUFFER_SIZE_MIN / GUESTMEM_PAGE_SIZE / 2);

struct HaliteLiveSave {
    HaliteCowSnapshot *snapshot;
    HaliteAccessTrace *access_trace;
    HaliteProgress *progress;
    HaliteReservation reservation;
    uint64_t copied_pages_max;
    int64_t stall_timeout_us;
    char *stall_message;
    uint32_t chunk_count, chunk_cursor;
    _Atomic int64_t trace_deadline_us;

    /* Set before any chunk is released that has not been saved. */
    const char *_Atomic abort_reason;
};

/* Return false if a reason was already set. */
static bool set_abort_reason(HaliteLiveSave *live_save, const char *reason)
{
    const char *expected = nullptr;

    return atomic_compare_exchange_strong(&live_save->abort_reason, &expected,
                                          reason);
}

void halite_live_save_abort(HaliteLiveSave *live_save, const char *reason)
{
    if (set_abort_reason(live_save, reason)) {
        trace_halite_save_live_abort(reason);
    }
}

static bool is_tracing(HaliteLiveSave *live_save)
{
    return g_get_monotonic_time() < live_save->trace_deadline_us;
}

void halite_live_save_trace_blocking(HaliteLiveSave *live_save,
                                     bool (*should_continue)(void *opaque),
                                     void *opaque)
{
    while (is_tracing(live_save) && should_continue(opaque)) {
        g_usleep(TRACE_POLL_US);
    }
}

/* On a fault thread.  The timeout restarts whenever the save progresses. */
static void wait_for_buffer_space(HaliteLiveSave *live_save)
{
    uint64_t last_remaining = UINT64_MAX;
    int64_t deadline_us = 0;

    while (halite_cow_snapshot_count_copied_pages(live_save->snapshot) >=
               live_save->copied_pages_max &&
           !live_save->abort_reason) {
        uint64_t remaining = live_save->progress->remaining_bytes;

        if (!deadline_us) {
            trace_halite_save_live_buffer_full(live_save->copied_pages_max,
                                               remaining);
        }
        if (remaining != last_remaining) {
            last_remaining = remaining;
            deadline_us = g_get_monotonic_time() + live_save->stall_timeout_us;
        }
        if (g_get_monotonic_time() >= deadline_us) {
            halite_live_save_abort(live_save, live_save->stall_message);
        }
        g_usleep(BUFFER_POLL_US);
    }
}

static void update_buffer_peak(HaliteLiveSave *live_save)
{
    uint64_t size =
        halite_cow_snapshot_count_copied_pages(live_save->snapshot) *
        GUESTMEM_PAGE_SIZE;
    uint64_t peak_size = live_save->progress->buffer_peak_bytes;

    while (size > peak_size &&
           !atomic_compare_exchange_weak(
               &live_save->progress->buffer_peak_bytes, &peak_size, size)) {
    }
}

static void serve_fault(void *opaque, const HaliteFault *fault)
{
    HaliteLiveSave *live_save = opaque;
    bool is_traced = is_tracing(live_save);
    unsigned group_page_count =
        is_traced ? HALITE_MEMORY_BLOCK_PAGES : UNTRACED_GROUP_PAGES;

    live_save->progress->faults++;
    if (is_traced &&
        (!halite_access_trace_add(live_save->access_trace, fault->tid,
                                  fault->page) ||
         halite_cow_snapshot_count_copied_pages(live_save->snapshot) >=
             live_save->copied_pages_max / 2)) {
        trace_halite_save_live_trace_full(
            live_save->progress->traced_faults,
            halite_cow_snapshot_count_copied_pages(live_save->snapshot));
        live_save->trace_deadline_us = 0;
    }
    wait_for_buffer_space(live_save);
    if (!live_save->abort_reason &&
        halite_cow_snapshot_serve_fault(live_save->snapshot, fault,
                                        group_page_count)) {
        update_buffer_peak(live_save);
        return;
    }
    halite_live_save_abort(live_save, "cannot copy a page to the CoW snapshot");
    halite_cow_snapshot_release_chunk(live_save->snapshot,
                                      fault->page / GUESTMEM_CHUNK_PAGES);
    halite_cow_snapshot_serve_fault(live_save->snapshot, fault, 1);
}

/* Return the buffer size in bytes, or 0 with @error set. */
static uint64_t reserve_buffer(HaliteReservation *reservation,
                               const GuestmemRamMap *ram_map,
                               uint64_t requested_size, GError **error)
{
    uint64_t ram_size =
        guestmem_ram_map_count_pages(ram_map) * GUESTMEM_PAGE_SIZE;
    uint64_t max_size =
        requested_size ?: MAX(ram_size / 4, DEFAULT_HALITE_BUFFER_SIZE_MIN);
    uint64_t min_size = MIN(max_size, HALITE_BUFFER_SIZE_MIN);
    /* A second set of page tables for the resident pages, and three bitmaps */
    uint64_t table_size =
        MIN(ram_size, halite_get_process_rss()) / GUESTMEM_CHUNK_PAGES +
        ram_map->end_page / 2;

    g_assert(min_size / GUESTMEM_PAGE_SIZE > IN_FLIGHT_PAGES_MAX);
    if (!halite_budget_reserve(
            reservation, min_size + table_size + HALITE_ACCESS_TRACE_SIZE_MAX,
            "copy-on-access", error)) {
        return 0;
    }
    return min_size +
           GUESTMEM_PAGE_SIZE * halite_budget_reserve_optional(
                                    reservation, GUESTMEM_PAGE_SIZE,
                                    (max_size - min_size) / GUESTMEM_PAGE_SIZE);
}

HaliteLiveSave *halite_live_save_new(const GuestmemRamMap *ram_map,
                                     GuestmemRamMap *checkpoint, int uffd,
                                     const HaliteLiveSaveOptions *options,
                                     GError **error)
{
    HaliteReservation reservation = { 0 };
    uint64_t buffer_size =
        reserve_buffer(&reservation, ram_map, options->buffer_size, error);
    HaliteCowSnapshot *snapshot;
    HaliteLiveSave *live_save;

    if (!buffer_size) {
        close(uffd);
        return nullptr;
    }
    snapshot = halite_cow_snapshot_new(options->method, ram_map, checkpoint,
                                       uffd, options->fatal_error_cb, error);
    if (!snapshot) {
        halite_budget_release(&reservation);
        return nullptr;
    }
    live_save = g_new(HaliteLiveSave, 1);
    *live_save = (HaliteLiveSave){
        .snapshot = snapshot,
        .reservation = reservation,
        .access_trace =
            halite_access_trace_new(options->vcpu_tids, options->progress),
        .progress = options->progress,
        .copied_pages_max =
            buffer_size / GUESTMEM_PAGE_SIZE - IN_FLIGHT_PAGES_MAX,
        /* Without a checkpoint to save, no thread releases chunks. */
        .stall_timeout_us =
            checkpoint ? STALL_TIMEOUT_SECONDS * G_USEC_PER_SEC : 0,
        .stall_message = g_strdup_printf(
            "the destination is too slow: the guest filled halite-buffer-size "
            "(%" PRIu64 " KiB), and the save made no progress for %d seconds",
            buffer_size >> 10, STALL_TIMEOUT_SECONDS),
        .chunk_count = ram_map->end_page / GUESTMEM_CHUNK_PAGES,
        .trace_deadline_us = g_get_monotonic_time() +
                             options->trace_ms * G_TIME_SPAN_MILLISECOND,
    };
    trace_halite_save_live_start(
        options->method == HALITE_COW_SNAPSHOT_REMAP ? "remap" : "protect",
        checkpoint != nullptr, buffer_size, options->trace_ms);
    halite_userfault_serve(halite_cow_snapshot_get_userfault(snapshot),
                           options->vcpu_tids->len, serve_fault, live_save);
    return live_save;
}

GArray *halite_live_save_take_trace(HaliteLiveSave *live_save)
{
    live_save->trace_deadline_us = 0;
    trace_halite_save_live_trace_end(live_save->progress->traced_faults,
                                     live_save->progress->vcpu_faults);
    return halite_access_trace_end(live_save->access_trace);
}

/*
 * Round robin, skipping chunks that have fewer copied pages than the average.
 */
unsigned
halite_live_save_get_urgent_chunks(HaliteLiveSave *live_save,
                                   uint32_t chunks[HALITE_URGENT_CHUNKS_MAX])
{
    uint64_t copied_count =
        halite_cow_snapshot_count_copied_pages(live_save->snapshot);
    unsigned count = 0;

    if (copied_count < live_save->copied_pages_max / 4 * 3) {
        return 0;
    }
    for (uint32_t i = 0;
         i < live_save->chunk_count && count < HALITE_URGENT_CHUNKS_MAX; i++) {
        live_save->chunk_cursor =
            (live_save->chunk_cursor + 1) % live_save->chunk_count;
        if (halite_cow_snapshot_count_chunk_copies(live_save->snapshot,
                                                   live_save->chunk_cursor) >=
            MAX(copied_count / live_save->chunk_count, 1)) {
            chunks[count++] = live_save->chunk_cursor;
        }
    }
    trace_halite_save_live_urgent_chunks(count, copied_count,
                                         live_save->copied_pages_max);
    return count;
}

void halite_live_save_release_chunk(HaliteLiveSave *live_save,
                                    uint32_t chunk_index)
{
    halite_cow_snapshot_release_chunk(live_save->snapshot, chunk_index);
}

bool halite_live_save_check(HaliteLiveSave *live_save, GError **error)
{
    const char *reason = live_save->abort_reason;

    return !reason || halite_fail(error, HALITE_ERROR_SYSTEM, "%s", reason);
}

void halite_live_save_discard_range(HaliteLiveSave *live_save, const void *host,
                                    size_t size)
{
    if (!halite_cow_snapshot_discard_range(live_save->snapshot, host, size)) {
        trace_halite_save_live_discard(host, size);
        halite_live_save_abort(live_save,
                               "part of the guest's RAM was discarded");
    }
}

bool halite_live_save_end_blocking(HaliteLiveSave *live_save, bool unpinned)
{
    live_save->trace_deadline_us = 0;
    set_abort_reason(live_save, "the CoW snapshot has ended");
    return halite_cow_snapshot_end_blocking(live_save->snapshot, unpinned);
}

void halite_live_save_free(HaliteLiveSave *live_save)
{
    halite_cow_snapshot_free(live_save->snapshot);
    halite_access_trace_free(live_save->access_trace);
    halite_budget_release(&live_save->reservation);
    g_free(live_save->stall_message);
    g_free(live_save);
}
