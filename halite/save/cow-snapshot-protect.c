/*
 * The CoW snapshot method that write-protects RAM in place
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * The checkpoint is guest RAM itself, with an overlay.  A page is copied to the
 * overlay before the guest may write to it, or populate it if it is missing.
 */
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "halite/save/cow-snapshot-internal.h"
#include "halite/save/trace-hooks.h"
#include "util/bitmap.h"
#include "util/buffer.h"

static constexpr int READER_POLL_NS = 10000000;
static constexpr int READER_TIMEOUT_POLLS = 6000;

typedef struct ProtectSnapshot {
    HaliteCowSnapshot parent;
    GuestmemOverlay overlay;
} ProtectSnapshot;

static GuestmemOverlay *get_overlay(HaliteCowSnapshot *snapshot)
{
    return &((ProtectSnapshot *)snapshot)->overlay;
}

static bool start_protection(HaliteCowSnapshot *snapshot,
                             GuestmemRamMap *checkpoint, GError **error)
{
    GuestmemOverlay *overlay = get_overlay(snapshot);
    size_t size = snapshot->ram_map->end_page * GUESTMEM_PAGE_SIZE;

    *overlay = (GuestmemOverlay){
        .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
        .base = halite_buffer_new(size),
        .copied =
            (_Atomic uint64_t *)halite_bitmap_new(snapshot->ram_map->end_page),
    };
    madvise(overlay->base, size, MADV_NOHUGEPAGE);
    /* On failure, unregistering the userfaultfd removes the protection. */
    GUESTMEM_FOREACH_REGION(region, snapshot->ram_map) {
        if (!halite_userfault_write_protect(snapshot->userfault,
                                            region->host.base,
                                            region->page_count, true, error)) {
            return false;
        }
    }
    checkpoint->overlay = overlay;
    return true;
}

/*
 * Wait for the readers that may have a pointer to an original page.  After a
 * discard one of them may be faulting, and so waiting for this thread.
 */
static bool wait_for_readers(HaliteCowSnapshot *snapshot)
{
    pthread_rwlock_t *lock = &get_overlay(snapshot)->lock;

    for (int i = 0; i < READER_TIMEOUT_POLLS && !snapshot->discard_pending;
         i++) {
        int64_t deadline_ns = g_get_real_time() * 1000 + READER_POLL_NS;
        struct timespec deadline = { deadline_ns / 1000000000,
                                     deadline_ns % 1000000000 };

        if (!pthread_rwlock_timedwrlock(lock, &deadline)) {
            pthread_rwlock_unlock(lock);
            return true;
        }
    }
    return false;
}

/* Copy only one page: reading an adjacent page that is missing would fault. */
static bool serve_page_fault(HaliteCowSnapshot *snapshot,
                             const HaliteFault *fault, uint32_t first_page,
                             uint32_t end_page)
{
    GuestmemOverlay *overlay = get_overlay(snapshot);
    uint32_t page = fault->page;
    uint8_t *host = guestmem_region_get_host(fault->region, page);
    GError *error = nullptr;
    bool ok;

    if (!halite_bitmap_test(snapshot->copied, page)) {
        if (fault->is_write_protected) {
            memcpy(overlay->base + page * GUESTMEM_PAGE_SIZE, host,
                   GUESTMEM_PAGE_SIZE);
        }
        overlay->copied[page / 64] |= 1ULL << page % 64;
        if (!wait_for_readers(snapshot)) {
            trace_halite_save_snapshot_reader_timeout(
                page, snapshot->discard_pending);
            return false;
        }
        halite_cow_snapshot_mark_copied(snapshot, page, page + 1);
        halite_cow_snapshot_get_chunk(snapshot, page)->needs_collapse = true;
    }
    if (fault->is_write_protected) {
        ok = halite_userfault_write_protect(snapshot->userfault, host, 1, false,
                                            &error);
    } else {
        ok = halite_userfault_fill(snapshot->userfault, host, nullptr, 1,
                                   &error);
    }
    if (!ok) {
        snapshot->fatal_error_cb(error);
    }
    return true;
}

/* When ksmd merges a page, Linux 6.1 drops its write protection. */
static bool is_chunk_protected(HaliteCowSnapshot *snapshot,
                               const GuestmemHostMemory *chunk,
                               uint32_t first_page)
{
    uint64_t unprotected[GUESTMEM_CHUNK_PAGES / 64] = { 0 };
    bool is_protected = guestmem_host_mark_unprotected(chunk, unprotected, 0);

    for (size_t i = 0; i < G_N_ELEMENTS(unprotected); i++) {
        is_protected &=
            !(unprotected[i] & ~snapshot->copied[first_page / 64 + i]);
    }
    return is_protected;
}

static void release_chunk(HaliteCowSnapshot *snapshot,
                          const GuestmemRegion *region, uint32_t first_page)
{
    GuestmemHostMemory chunk = guestmem_region_get_chunk(region, first_page);
    GError *error = nullptr;

    if (!chunk.shared && !is_chunk_protected(snapshot, &chunk, first_page)) {
        trace_halite_save_snapshot_protection_lost(region->name, first_page);
        snapshot->protection_lost = true;
    }
    if (!halite_userfault_write_protect(snapshot->userfault, chunk.base,
                                        chunk.size / GUESTMEM_PAGE_SIZE, false,
                                        &error)) {
        snapshot->fatal_error_cb(error);
    }
    if (halite_cow_snapshot_get_chunk(snapshot, first_page)->needs_collapse) {
        halite_cow_snapshot_record_residency(snapshot, &chunk, first_page);
        madvise(get_overlay(snapshot)->base + first_page * GUESTMEM_PAGE_SIZE,
                chunk.size, MADV_DONTNEED);
    }
}

static bool discard_pages(HaliteCowSnapshot *snapshot,
                          const GuestmemRegion *region, uint32_t first_page,
                          uint32_t end_page)
{
    snapshot->protection_lost = true;
    halite_bitmap_set_range(snapshot->copied, first_page, end_page);
    return false;
}

static void end_protection(HaliteCowSnapshot *snapshot, bool unpinned)
{
    halite_cow_snapshot_release_all_blocking(snapshot);
    halite_userfault_stop(snapshot->userfault);
}

static void finalize_protection(HaliteCowSnapshot *snapshot)
{
    halite_buffer_free(get_overlay(snapshot)->base);
    g_free(get_overlay(snapshot)->copied);
}

const HaliteCowSnapshotOps halite_cow_snapshot_protect_ops = {
    .instance_size = sizeof(ProtectSnapshot),
    .scope = HALITE_USERFAULT_WRITES,
    .start = start_protection,
    .serve_fault = serve_page_fault,
    .release_chunk = release_chunk,
    .discard_pages = discard_pages,
    .end = end_protection,
    .finalize = finalize_protection,
};
