/*
 * The CoW snapshot method that moves guest RAM's page tables with mremap()
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * Anonymous RAM: the moved mapping is the checkpoint.  It also has the only
 * copy of each page that has not been copied to the guest's mapping.
 *
 * A memfd keeps its pages.  The checkpoint is a private mapping of it, in which
 * each page is copied before the guest can access that page again.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "halite/save/cow-snapshot-internal.h"
#include "halite/save/trace-hooks.h"
#include "util/bitmap.h"

typedef struct RegionMappings {
    uint8_t *moved;        /* has the original page tables */
    uint8_t *private_copy; /* a memfd's private mapping */
} RegionMappings;

typedef struct RemapSnapshot {
    HaliteCowSnapshot parent;
    RegionMappings *region_mappings; /* one for each region */
    uint64_t *touched;               /* valid for a chunk from its release on */
} RemapSnapshot;

static RegionMappings *get_mappings(HaliteCowSnapshot *snapshot,
                                    const GuestmemRegion *region)
{
    return &((RemapSnapshot *)snapshot)
                ->region_mappings[region - snapshot->ram_map->regions];
}

static size_t get_offset(const GuestmemRegion *region, uint32_t page)
{
    return (page - region->first_page) * GUESTMEM_PAGE_SIZE;
}

/*
 * Move the page tables of @host to a new address and return it, or NULL with
 * errno set.  @host stays mapped, but empty.  Both addresses have the same
 * alignment, so that no huge page is split.
 */
static uint8_t *move_page_tables(const GuestmemHostMemory *host)
{
    uint8_t *reserved =
        mmap(nullptr, host->size + GUESTMEM_CHUNK_SIZE, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t padding =
        ((uintptr_t)host->base - (uintptr_t)reserved) % GUESTMEM_CHUNK_SIZE;
    uint8_t *moved;

    if (reserved == MAP_FAILED) {
        return nullptr;
    }
    if (padding) {
        munmap(reserved, padding);
    }
    munmap(reserved + padding + host->size, GUESTMEM_CHUNK_SIZE - padding);
    /* No munmap() on failure: another thread may have reused the range. */
    moved = mremap(host->base, host->size, host->size,
                   MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
                   reserved + padding);
    return moved == MAP_FAILED ? nullptr : moved;
}

static void restore_page_tables(HaliteCowSnapshot *snapshot,
                                const GuestmemRegion *region)
{
    uint8_t *moved = g_steal_pointer(&get_mappings(snapshot, region)->moved);
    GError *error = nullptr;

    if (moved && mremap(moved, region->host.size, region->host.size,
                        MREMAP_MAYMOVE | MREMAP_FIXED,
                        region->host.base) == MAP_FAILED) {
        g_set_error(&error, HALITE_ERROR, HALITE_ERROR_SYSTEM,
                    "cannot restore the mapping of RAM block '%s' (%" PRIu64
                    " bytes): %s",
                    region->name, region->host.size, g_strerror(errno));
        snapshot->fatal_error_cb(error);
    }
}

static bool map_private_copy(RegionMappings *mappings,
                             const GuestmemHostMemory *host)
{
    uint8_t *private_copy =
        mmap(nullptr, host->size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE, host->fd, host->fd_offset);

    if (private_copy == MAP_FAILED) {
        return false;
    }
    mappings->private_copy = private_copy;
    return !madvise(private_copy, host->size, MADV_DONTFORK) &&
           !madvise(private_copy, host->size, MADV_DONTDUMP);
}

static bool move_regions(HaliteCowSnapshot *snapshot, GError **error)
{
    GUESTMEM_FOREACH_REGION(region, snapshot->ram_map) {
        RegionMappings *mappings = get_mappings(snapshot, region);

        if ((snapshot->keeps_checkpoint && region->host.shared &&
             !map_private_copy(mappings, &region->host)) ||
            !(mappings->moved = move_page_tables(&region->host))) {
            return halite_fail(
                error, HALITE_ERROR_SYSTEM,
                "cannot remap RAM block '%s' (%" PRIu64 " bytes): %s",
                region->name, region->host.size, g_strerror(errno));
        }
    }
    return true;
}

static bool start_remap(HaliteCowSnapshot *snapshot, GuestmemRamMap *checkpoint,
                        GError **error)
{
    RemapSnapshot *remap = (RemapSnapshot *)snapshot;

    remap->region_mappings =
        g_new0(RegionMappings, snapshot->ram_map->region_count);
    remap->touched = halite_bitmap_new(snapshot->ram_map->end_page);
    if (!move_regions(snapshot, error)) {
        GUESTMEM_FOREACH_REGION(region, snapshot->ram_map) {
            restore_page_tables(snapshot, region);
        }
        return false;
    }
    for (unsigned i = 0; checkpoint && i < checkpoint->region_count; i++) {
        const RegionMappings *mappings = &remap->region_mappings[i];

        checkpoint->regions[i].host.base =
            mappings->private_copy ?: mappings->moved;
    }
    return true;
}

/*
 * Zero pages stay missing, which costs no memory.  The optional bitmap @touched
 * avoids reading pages that were never populated.
 */
static void copy_pages_to_guest(HaliteCowSnapshot *snapshot,
                                const GuestmemRegion *region,
                                uint32_t first_page, uint32_t end_page,
                                const uint64_t *touched)
{
    const uint8_t *moved = get_mappings(snapshot, region)->moved;
    GError *error = nullptr;

    for (uint32_t page = first_page, run_length; page < end_page;
         page += run_length + 1) {
        const uint8_t *content = moved + get_offset(region, page);

        run_length = 0;
        while (
            page + run_length < end_page &&
            !halite_bitmap_test(snapshot->copied, page + run_length) &&
            (!touched || halite_bitmap_test(touched, page + run_length)) &&
            !guestmem_page_is_zero(content + run_length * GUESTMEM_PAGE_SIZE)) {
            run_length++;
        }
        if (run_length) {
            if (!halite_userfault_fill(snapshot->userfault,
                                       guestmem_region_get_host(region, page),
                                       content, run_length, &error)) {
                snapshot->fatal_error_cb(error);
            }
            halite_cow_snapshot_get_chunk(snapshot, page)->needs_collapse =
                true;
        }
    }
}

static void serve_anonymous_fault(HaliteCowSnapshot *snapshot,
                                  const GuestmemRegion *region, uint32_t page,
                                  uint32_t first_page, uint32_t end_page)
{
    const uint8_t *moved = get_mappings(snapshot, region)->moved;
    bool has_content = !halite_bitmap_test(snapshot->copied, page) &&
                       !guestmem_page_is_zero(moved + get_offset(region, page));
    GError *error = nullptr;

    copy_pages_to_guest(snapshot, region, first_page, end_page, nullptr);
    /*
     * Count zero pages too: an original may be resident, and writes allocate.
     */
    halite_cow_snapshot_mark_copied(snapshot, first_page, end_page);
    if (!has_content) {
        /* Each page of the group that is still missing is a zero page. */
        if (!halite_userfault_fill(snapshot->userfault,
                                   guestmem_region_get_host(region, first_page),
                                   nullptr, end_page - first_page, &error)) {
            snapshot->fatal_error_cb(error);
        }
    }
}

/* Also map adjacent pages that are resident and have the same copy state. */
static bool serve_memfd_fault(HaliteCowSnapshot *snapshot,
                              const GuestmemRegion *region, uint32_t page,
                              uint32_t first_page, uint32_t end_page)
{
    const RegionMappings *mappings = get_mappings(snapshot, region);
    bool was_copied = halite_bitmap_test(snapshot->copied, page);
    uint8_t resident[GUESTMEM_CHUNK_PAGES] = { 0 };
    uint32_t run_start = page, run_end = page + 1;
    GError *error = nullptr;

    mincore(mappings->moved + get_offset(region, first_page),
            (end_page - first_page) * GUESTMEM_PAGE_SIZE, resident);
    while (run_start > first_page && resident[run_start - 1 - first_page] & 1 &&
           halite_bitmap_test(snapshot->copied, run_start - 1) == was_copied) {
        run_start--;
    }
    while (run_end < end_page && resident[run_end - first_page] & 1 &&
           halite_bitmap_test(snapshot->copied, run_end) == was_copied) {
        run_end++;
    }
    if (!was_copied) {
        if (mappings->private_copy &&
            madvise(mappings->private_copy + get_offset(region, run_start),
                    (run_end - run_start) * GUESTMEM_PAGE_SIZE,
                    MADV_POPULATE_WRITE)) {
            trace_halite_save_snapshot_copy_failed(region->name, page, errno);
            return false;
        }
        halite_cow_snapshot_mark_copied(snapshot, run_start, run_end);
    }
    if (!halite_userfault_continue(snapshot->userfault,
                                   guestmem_region_get_host(region, run_start),
                                   run_end - run_start, &error)) {
        snapshot->fatal_error_cb(error);
    }
    return true;
}

static bool serve_group_fault(HaliteCowSnapshot *snapshot,
                              const HaliteFault *fault, uint32_t first_page,
                              uint32_t end_page)
{
    if (fault->region->host.shared) {
        return serve_memfd_fault(snapshot, fault->region, fault->page,
                                 first_page, end_page);
    }
    serve_anonymous_fault(snapshot, fault->region, fault->page, first_page,
                          end_page);
    return true;
}

static void release_chunk(HaliteCowSnapshot *snapshot,
                          const GuestmemRegion *region, uint32_t first_page)
{
    uint64_t *touched = ((RemapSnapshot *)snapshot)->touched;
    const RegionMappings *mappings = get_mappings(snapshot, region);
    uint8_t *copy =
        region->host.shared ? mappings->private_copy : mappings->moved;
    GuestmemHostMemory chunk = guestmem_region_get_chunk(region, first_page);

    if (!copy) {
        return;
    }
    chunk.base = copy + get_offset(region, first_page);
    if (!region->host.shared) {
        halite_cow_snapshot_record_residency(snapshot, &chunk, first_page);
        guestmem_host_mark_touched(&chunk, touched, first_page);
        copy_pages_to_guest(snapshot, region, first_page,
                            guestmem_region_get_chunk_end(region, first_page),
                            touched);
    }
    madvise(chunk.base, chunk.size, MADV_DONTNEED);
}

static bool discard_pages(HaliteCowSnapshot *snapshot,
                          const GuestmemRegion *region, uint32_t first_page,
                          uint32_t end_page)
{
    uint8_t *moved = get_mappings(snapshot, region)->moved;

    if (region->host.shared) {
        return !snapshot->keeps_checkpoint;
    }
    halite_bitmap_set_range(snapshot->copied, first_page, end_page);
    if (!snapshot->keeps_checkpoint && moved) {
        madvise(moved + get_offset(region, first_page),
                (end_page - first_page) * GUESTMEM_PAGE_SIZE, MADV_DONTNEED);
    }
    return true;
}

static void merge_chunk(HaliteCowSnapshot *snapshot,
                        const GuestmemRegion *region, uint32_t first_page,
                        uint8_t *guest_pages)
{
    uint32_t end_page = guestmem_region_get_chunk_end(region, first_page);
    uint8_t *moved = get_mappings(snapshot, region)->moved;

    if (halite_bitmap_find_next(snapshot->copied, first_page, end_page) ==
        end_page) {
        return;
    }
    HALITE_FOREACH_BIT(page, snapshot->copied, first_page, end_page) {
        size_t offset = get_offset(region, page);

        if (memcmp(moved + offset, guest_pages + offset, GUESTMEM_PAGE_SIZE) !=
            0) {
            memcpy(moved + offset, guest_pages + offset, GUESTMEM_PAGE_SIZE);
        }
    }
    /* Free it now, or each released chunk would exist twice at the end. */
    madvise(guest_pages + get_offset(region, first_page),
            (end_page - first_page) * GUESTMEM_PAGE_SIZE, MADV_DONTNEED);
}

/*
 * Copy the few pages in the guest's mapping to the moved mapping, instead of
 * the many in the other direction.  The guest's pages are moved first, so that
 * no write can follow their copy.
 */
static void merge_and_restore_region(HaliteCowSnapshot *snapshot,
                                     const GuestmemRegion *region)
{
    uint8_t *guest_pages = move_page_tables(&region->host);

    if (!guest_pages) {
        /* Releasing each chunk has the same effect, but is slower. */
        trace_halite_save_snapshot_merge_fallback(region->name, errno);
        return;
    }
    GUESTMEM_FOREACH_CHUNK(first_page, region) {
        merge_chunk(snapshot, region, first_page, guest_pages);
    }
    restore_page_tables(snapshot, region);
    munmap(guest_pages, region->host.size);
}

static void end_remap(HaliteCowSnapshot *snapshot, bool unpinned)
{
    if (unpinned) {
        halite_userfault_stop(snapshot->userfault);
        GUESTMEM_FOREACH_REGION(region, snapshot->ram_map) {
            if (region->host.shared) {
                restore_page_tables(snapshot, region);
            } else {
                merge_and_restore_region(snapshot, region);
            }
        }
    }
    halite_cow_snapshot_release_all_blocking(snapshot);
    halite_userfault_stop(snapshot->userfault);
    GUESTMEM_FOREACH_REGION(region, snapshot->ram_map) {
        /* The moved mapping has the same pages, and populated page tables. */
        if (region->host.shared) {
            restore_page_tables(snapshot, region);
        }
    }
}

static void finalize_remap(HaliteCowSnapshot *snapshot)
{
    RemapSnapshot *remap = (RemapSnapshot *)snapshot;

    GUESTMEM_FOREACH_REGION(region, snapshot->ram_map) {
        const RegionMappings *mappings = get_mappings(snapshot, region);

        if (mappings->moved) {
            munmap(mappings->moved, region->host.size);
        }
        if (mappings->private_copy) {
            munmap(mappings->private_copy, region->host.size);
        }
    }
    g_free(remap->region_mappings);
    g_free(remap->touched);
}

const HaliteCowSnapshotOps halite_cow_snapshot_remap_ops = {
    .instance_size = sizeof(RemapSnapshot),
    .scope = HALITE_USERFAULT_ALL,
    .start = start_remap,
    .serve_fault = serve_group_fault,
    .release_chunk = release_chunk,
    .discard_pages = discard_pages,
    .end = end_remap,
    .finalize = finalize_remap,
};
