/*
 * Account for the copied pages in a CoW snapshot's chunks, and release them
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/save/cow-snapshot-internal.h"
#include "halite/save/trace-hooks.h"
#include "util/bitmap.h"
#include "util/budget.h"
#include "util/cpu-count.h"

void halite_cow_snapshot_mark_copied(HaliteCowSnapshot *snapshot,
                                     uint32_t first_page, uint32_t end_page)
{
    uint64_t added_count =
        halite_bitmap_set_range(snapshot->copied, first_page, end_page);

    halite_cow_snapshot_get_chunk(snapshot, first_page)->copied_count +=
        added_count;
    snapshot->copied_count += added_count;
}

void halite_cow_snapshot_record_residency(HaliteCowSnapshot *snapshot,
                                          const GuestmemHostMemory *original,
                                          uint32_t first_page)
{
    halite_cow_snapshot_get_chunk(snapshot, first_page)->was_full =
        guestmem_host_mark_exclusive(original, snapshot->was_resident,
                                     first_page) == GUESTMEM_CHUNK_PAGES;
}

void halite_cow_snapshot_release_chunk(HaliteCowSnapshot *snapshot,
                                       uint32_t chunk_index)
{
    uint32_t first_page = chunk_index * GUESTMEM_CHUNK_PAGES;
    const GuestmemRegion *region =
        guestmem_ram_map_find_by_page(snapshot->ram_map, first_page);
    HaliteCowSnapshotChunk *chunk = &snapshot->chunks[chunk_index];
    HALITE_COW_SNAPSHOT_LOCK_CHUNK(snapshot, first_page);

    if (!chunk->released) {
        snapshot->ops->release_chunk(snapshot, region, first_page);
        halite_bitmap_set_range(
            snapshot->copied, first_page,
            guestmem_region_get_chunk_end(region, first_page));
        snapshot->copied_count -= chunk->copied_count;
        chunk->copied_count = 0;
        chunk->released = true;
    }
}

typedef struct ReleaseJob {
    HaliteCowSnapshot *snapshot;
    _Atomic uint32_t next_chunk;
} ReleaseJob;

static void *run_release_thread(void *opaque)
{
    ReleaseJob *job = opaque;
    uint32_t chunk_count =
        job->snapshot->ram_map->end_page / GUESTMEM_CHUNK_PAGES;

    for (uint32_t chunk; (chunk = job->next_chunk++) < chunk_count;) {
        halite_cow_snapshot_release_chunk(job->snapshot, chunk);
    }
    return nullptr;
}

void halite_cow_snapshot_release_all_blocking(HaliteCowSnapshot *snapshot)
{
    g_auto(HaliteReservation) reservation = { 0 };
    /* Each thread holds two copies of the chunk that it is releasing. */
    unsigned thread_count =
        1 + halite_budget_reserve_optional(&reservation, GUESTMEM_CHUNK_SIZE,
                                           halite_get_cpu_count() - 1);
    ReleaseJob job = { snapshot };
    HaliteThreads threads;

    trace_halite_save_snapshot_release_all(thread_count);
    halite_threads_start(&threads, thread_count, "halite/sweep",
                         run_release_thread, &job);
    halite_threads_join(&threads);
}
