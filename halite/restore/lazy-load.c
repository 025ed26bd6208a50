/*
 * Lazy load: setup, the sequence of phases, and teardown
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/restore/lazy-load.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "halite/restore/lazy-load-internal.h"
#include "halite/restore/trace-hooks.h"
#include "image/eager-load.h"
#include "util/bitmap.h"
#include "util/cpu-count.h"

static bool is_lease_breaking(const HaliteLazyLoad *lazy)
{
    return halite_block_cache_lease_is_breaking(lazy->cache);
}

static void *run_load_thread(void *opaque)
{
    HaliteLazyLoad *lazy = opaque;
    const HaliteProgress *progress = lazy->options.progress;
    HaliteThreads install_threads;

    sleep_until(lazy, lazy->options.record_time_ms, is_lease_breaking);
    trace_halite_restore_background_start(progress->faults,
                                          lazy->priority_raised);
    lazy->phase_start_us = g_get_monotonic_time();
    halite_threads_start(&install_threads, lazy->install_thread_count,
                         "halite/install", halite_lazy_load_install_thread,
                         lazy);
    halite_block_cache_read_all_blocking(lazy->cache);
    trace_halite_restore_file_released(progress->image_bytes);
    lazy->options.file_released_cb(lazy->options.opaque);
    halite_threads_join(&install_threads);
    trace_halite_restore_install_end(progress->faults, progress->disk_faults);

    /* The fault threads use lazy->userfault until this call has joined them. */
    halite_userfault_free(lazy->userfault);
    lazy->userfault = nullptr;
    g_clear_pointer(&lazy->cache, halite_block_cache_free);
    halite_budget_release(&lazy->reservation);
    halite_lazy_load_collapse_ram(lazy);
    lazy->options.finished_cb(lazy->options.opaque);
    return nullptr;
}

/*
 * Resident RAM is discarded before the load starts, and so becomes available.
 */
static uint64_t get_resident_size(const GuestmemRamMap *ram_map)
{
    uint64_t size = 0;

    GUESTMEM_FOREACH_REGION(region, ram_map) {
        size +=
            guestmem_get_resident_size(region->host.base, region->host.size);
    }
    return size;
}

/*
 * The reservation includes the image's RAM.  If that did not fit, the OOM
 * killer would end a guest that has already run and modified its disks.
 */
static bool reserve_memory(HaliteLazyLoad *lazy, GError **error)
{
    uint64_t installer_size =
        sizeof(HaliteInstaller) + halite_compressor_get_memory_size(0) / 2;
    uint64_t ram_size = halite_index_get_ram_size(lazy->index);
    uint64_t page_count = lazy->ram_map->end_page;
    /* The resident part of the page map, the page tables, and two bitmaps */
    uint64_t table_size =
        MIN(page_count, 4 * ram_size / GUESTMEM_PAGE_SIZE) * 4 +
        ram_size / GUESTMEM_CHUNK_PAGES + page_count / 4;
    uint64_t size =
        table_size + HALITE_ACCESS_TRACE_SIZE_MAX +
        installer_size * (MIN(lazy->vcpu_count, HALITE_FAULT_THREADS_MAX) + 3);
    HaliteReservation *reservation = &lazy->reservation;
    const char *purpose = "the image's RAM";

    if (!halite_budget_reserve(reservation, size, "a lazy load", error)) {
        return false;
    }
    if (!halite_budget_reserve_guest_ram(reservation, ram_size, purpose,
                                         nullptr) &&
        !halite_budget_reserve_guest_ram(
            reservation,
            ram_size - MIN(ram_size, get_resident_size(lazy->ram_map)), purpose,
            error)) {
        return false;
    }
    lazy->install_thread_count =
        1 + halite_budget_reserve_optional(reservation, installer_size,
                                           halite_get_cpu_count() - 1);
    return true;
}

HaliteLazyLoad *halite_lazy_load_new(HaliteReader *reader,
                                     const HaliteIndex *index, int uffd,
                                     const HaliteLazyLoadOptions *options,
                                     GError **error)
{
    const GuestmemRamMap *ram_map = reader->machine.ram_map;
    HaliteLazyLoad *lazy = g_new(HaliteLazyLoad, 1);

    *lazy = (HaliteLazyLoad){
        .machine = &reader->machine,
        .ram_map = ram_map,
        .index = index,
        .codec = reader->header.codec,
        .options = *options,
        .access_trace =
            halite_access_trace_new(options->vcpu_tids, options->progress),
        .vcpu_count = options->vcpu_tids->len,
        .fill_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,

        .used_chunks =
            halite_bitmap_new(ram_map->end_page / GUESTMEM_CHUNK_PAGES),
        .undiscarded_pages = halite_bitmap_new(ram_map->end_page),
    };
    halite_bitmap_set_range(lazy->undiscarded_pages, 0, ram_map->end_page);
    if (!reserve_memory(lazy, error)) {
        close(uffd);
        halite_lazy_load_free(lazy);
        return nullptr;
    }
    if (!(lazy->userfault = halite_userfault_new(
              uffd, ram_map, HALITE_USERFAULT_MISSING, error)) ||
        !(lazy->cache = halite_block_cache_new(reader, index, options->progress,
                                               error))) {
        halite_lazy_load_free(lazy);
        return nullptr;
    }
    lazy->page_map = halite_page_map_new(index, options->fatal_error_cb);
    lazy->leased = halite_block_cache_is_leased(lazy->cache);
    return lazy;
}

static void init_progress(HaliteLazyLoad *lazy)
{
    const HaliteIndex *index = lazy->index;
    HaliteProgress *progress = lazy->options.progress;

    progress->stored_pages = index->slot_count;
    progress->duplicate_pages = index->duplicate_count;
    progress->free_pages = index->free_page_count;
    progress->total_bytes = progress->remaining_bytes =
        halite_index_get_ram_size(index);
}

/* A resident page would never fault. */
static bool discard_region(const GuestmemRegion *region, GError **error)
{
    return !madvise(region->host.base, region->host.size,
                    region->host.shared ? MADV_REMOVE : MADV_DONTNEED) ||
           halite_fail(
               error, HALITE_ERROR_SYSTEM,
               "cannot discard guest RAM in RAM block '%s' (%zu bytes): %s",
               region->name, (size_t)region->host.size, g_strerror(errno));
}

/* Load a region that is not registered with the userfaultfd. */
static bool load_region(HaliteLazyLoad *lazy, const GuestmemRegion *region,
                        uint64_t *touched, GError **error)
{
    g_autoptr(HaliteInstaller) installer = halite_installer_new(lazy);
    GError *cause = nullptr;

    trace_halite_restore_load_region(region->name, region->page_count);
    guestmem_host_mark_touched(&region->host, touched, region->first_page);
    for (uint32_t i = 0; !cause && i < region->page_count; i++) {
        uint32_t slot =
            halite_page_map_get_slot(lazy->page_map, region->first_page + i);

        if (halite_slot_is_stored(slot)) {
            halite_lazy_load_install_page(lazy, installer,
                                          region->first_page + i, slot, &cause);
        } else if (slot == HALITE_SLOT_NONE &&
                   halite_bitmap_test(touched, region->first_page + i)) {
            halite_clear_page(
                guestmem_region_get_host(region, region->first_page + i));
        }
    }
    if (cause) {
        g_propagate_error(error, cause);
    }
    return !cause;
}

bool halite_lazy_load_start_blocking(HaliteLazyLoad *lazy, GError **error)
{
    g_autofree uint64_t *touched = halite_bitmap_new(lazy->ram_map->end_page);

    trace_halite_restore_lazy_start(halite_index_get_ram_size(lazy->index),
                                    lazy->vcpu_count,
                                    lazy->install_thread_count);
    init_progress(lazy);
    GUESTMEM_FOREACH_REGION(region, lazy->ram_map) {
        if (region->is_main_ram ? !discard_region(region, error)
                                : !load_region(lazy, region, touched, error)) {
            return false;
        }
    }
    halite_block_cache_enable_retries(lazy->cache, lazy->options.retry_seconds,
                                      lazy->options.damage_cb,
                                      lazy->options.opaque);
    halite_userfault_serve(lazy->userfault, lazy->vcpu_count,
                           halite_lazy_load_serve_fault, lazy);
    halite_threads_start(&lazy->load_thread, 1, "halite/load", run_load_thread,
                         lazy);
    halite_machine_state_apply_late_pages(lazy->machine);
    return true;
}

bool halite_lazy_load_is_leased(const HaliteLazyLoad *lazy)
{
    return lazy->leased;
}

void halite_lazy_load_allow_sparse_collapse(HaliteLazyLoad *lazy)
{
    lazy->sparse_collapse_allowed = true;
}

void halite_lazy_load_raise_priority(HaliteLazyLoad *lazy)
{
    if (!lazy->priority_raised) {
        trace_halite_restore_raise_priority();
    }
    lazy->priority_raised = true;
}

GArray *halite_lazy_load_get_order(HaliteLazyLoad *lazy)
{
    GArray *order = halite_access_trace_end(lazy->access_trace);

    /* Truncate, or the order would grow with each restore and save. */
    halite_order_add_tier(order, lazy->index, HALITE_TIER_TRACED);
    return g_array_set_size(
        order,
        MIN(order->len, HALITE_ACCESS_TRACE_MAX * HALITE_MEMORY_BLOCK_PAGES));
}

void halite_lazy_load_discard_range(HaliteLazyLoad *lazy, const void *host,
                                    size_t size)
{
    uint32_t first_page, end_page;

    if (!guestmem_ram_map_find_by_host(lazy->ram_map, host, size, &first_page,
                                       &end_page)) {
        return;
    }
    pthread_rwlock_wrlock(&lazy->fill_lock);
    for (uint32_t page = first_page; page < end_page; page++) {
        halite_page_map_set_slot(lazy->page_map, page, HALITE_SLOT_NONE);
        halite_bitmap_clear(lazy->undiscarded_pages, page);
    }
    pthread_rwlock_unlock(&lazy->fill_lock);
}

void halite_lazy_load_free(HaliteLazyLoad *lazy)
{
    halite_threads_join(&lazy->load_thread);
    g_clear_pointer(&lazy->userfault, halite_userfault_free);
    g_clear_pointer(&lazy->cache, halite_block_cache_free);
    for (unsigned i = 0; i < HALITE_FAULT_THREADS_MAX; i++) {
        g_clear_pointer(&lazy->fault_installers[i], halite_installer_free);
    }
    halite_access_trace_free(lazy->access_trace);
    g_clear_pointer(&lazy->page_map, halite_page_map_free);
    g_free(lazy->used_chunks);
    g_free(lazy->undiscarded_pages);
    halite_budget_release(&lazy->reservation);
    g_free(lazy);
}
