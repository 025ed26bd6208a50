/*
 * A copy-on-access snapshot of a running guest's RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/hugepage.h"
#include "halite/save/cow-snapshot-internal.h"
#include "halite/save/trace-hooks.h"
#include "util/bitmap.h"

HaliteCowSnapshot *halite_cow_snapshot_new(HaliteCowSnapshotMethod method,
                                           const GuestmemRamMap *ram_map,
                                           GuestmemRamMap *checkpoint, int uffd,
                                           HaliteFatalErrorFn *fatal_error_cb,
                                           GError **error)
{
    const HaliteCowSnapshotOps *ops = method == HALITE_COW_SNAPSHOT_REMAP
                                          ? &halite_cow_snapshot_remap_ops
                                          : &halite_cow_snapshot_protect_ops;
    /* Register first, or an access from another thread could read zeros. */
    HaliteUserfault *userfault =
        halite_userfault_new(uffd, ram_map, ops->scope, error);
    HaliteCowSnapshot *snapshot;

    if (!userfault) {
        return nullptr;
    }
    snapshot = g_malloc0(ops->instance_size);
    *snapshot = (HaliteCowSnapshot){
        .ops = ops,
        .ram_map = ram_map,
        .keeps_checkpoint = checkpoint,
        .fatal_error_cb = fatal_error_cb,
        .userfault = userfault,
        .chunks = g_new0(HaliteCowSnapshotChunk,
                         ram_map->end_page / GUESTMEM_CHUNK_PAGES),
        .copied = halite_bitmap_new(ram_map->end_page),
        .was_resident = halite_bitmap_new(ram_map->end_page),
        .locks = { [0 ... HALITE_COW_SNAPSHOT_LOCK_COUNT - 1] =
                       PTHREAD_MUTEX_INITIALIZER },
    };
    if (!ops->start(snapshot, checkpoint, error)) {
        halite_userfault_free(userfault);
        halite_cow_snapshot_free(snapshot);
        return nullptr;
    }
    return snapshot;
}

HaliteUserfault *halite_cow_snapshot_get_userfault(HaliteCowSnapshot *snapshot)
{
    return snapshot->userfault;
}

bool halite_cow_snapshot_serve_fault(HaliteCowSnapshot *snapshot,
                                     const HaliteFault *fault,
                                     unsigned group_page_count)
{
    uint32_t first_page = fault->page - fault->page % group_page_count;
    uint32_t end_page =
        MIN(first_page + group_page_count,
            fault->region->first_page + fault->region->page_count);
    HALITE_COW_SNAPSHOT_LOCK_CHUNK(snapshot, fault->page);

    return snapshot->ops->serve_fault(snapshot, fault, first_page, end_page);
}

uint64_t
halite_cow_snapshot_count_copied_pages(const HaliteCowSnapshot *snapshot)
{
    return snapshot->copied_count;
}

unsigned
halite_cow_snapshot_count_chunk_copies(const HaliteCowSnapshot *snapshot,
                                       uint32_t chunk_index)
{
    return snapshot->chunks[chunk_index].copied_count;
}

static bool discard_in_chunk(HaliteCowSnapshot *snapshot,
                             const GuestmemRegion *region, uint32_t first_page,
                             uint32_t end_page)
{
    HaliteCowSnapshotChunk *chunk =
        halite_cow_snapshot_get_chunk(snapshot, first_page);
    HALITE_COW_SNAPSHOT_LOCK_CHUNK(snapshot, first_page);

    chunk->has_discards = true;
    return snapshot->ops->discard_pages(snapshot, region, first_page, end_page);
}

bool halite_cow_snapshot_discard_range(HaliteCowSnapshot *snapshot,
                                       const void *host, size_t size)
{
    uint32_t first_page, end_page;
    const GuestmemRegion *region = guestmem_ram_map_find_by_host(
        snapshot->ram_map, host, size, &first_page, &end_page);
    bool is_valid = true;

    if (!region) {
        return true;
    }
    snapshot->discard_pending = true;
    for (uint32_t next_page; first_page < end_page; first_page = next_page) {
        next_page =
            MIN(end_page, (first_page | (GUESTMEM_CHUNK_PAGES - 1)) + 1);
        is_valid &= discard_in_chunk(snapshot, region, first_page, next_page);
    }
    return is_valid;
}

/*
 * Restore a chunk's huge page and preallocation.  The lock prevents this from
 * undoing a concurrent discard.
 */
static void restore_chunk_backing(HaliteCowSnapshot *snapshot,
                                  const GuestmemRegion *region,
                                  uint32_t first_page, bool uses_huge_pages)
{
    HaliteCowSnapshotChunk *chunk =
        halite_cow_snapshot_get_chunk(snapshot, first_page);
    HALITE_COW_SNAPSHOT_LOCK_CHUNK(snapshot, first_page);

    if (chunk->has_discards) {
        return;
    }
    if (uses_huge_pages && chunk->was_full && chunk->needs_collapse) {
        halite_collapse_chunk(region, first_page);
    }
    if (region->is_preallocated) {
        halite_populate_chunk(region, first_page, snapshot->was_resident);
    }
}

bool halite_cow_snapshot_end_blocking(HaliteCowSnapshot *snapshot,
                                      bool unpinned)
{
    trace_halite_save_snapshot_end(snapshot->copied_count, unpinned);
    snapshot->ops->end(snapshot, unpinned);
    trace_halite_save_snapshot_restore_backing();
    halite_userfault_free(g_steal_pointer(&snapshot->userfault));
    GUESTMEM_FOREACH_REGION(region, snapshot->ram_map) {
        bool uses_huge_pages =
            region->is_main_ram && halite_region_uses_huge_pages(region);

        GUESTMEM_FOREACH_CHUNK(first_page, region) {
            restore_chunk_backing(snapshot, region, first_page,
                                  uses_huge_pages);
        }
    }
    trace_halite_save_snapshot_end_done(snapshot->protection_lost);
    return !snapshot->protection_lost;
}

void halite_cow_snapshot_free(HaliteCowSnapshot *snapshot)
{
    snapshot->ops->finalize(snapshot);
    g_free(snapshot->chunks);
    g_free(snapshot->copied);
    g_free(snapshot->was_resident);
    g_free(snapshot);
}
