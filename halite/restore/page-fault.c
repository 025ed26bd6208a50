/*
 * Lazy load: serve page faults
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * This runs in the halite/fault threads, which must not take the BQL or access
 * memory that is registered with the userfaultfd.
 */
#include "halite/restore/lazy-load-internal.h"

static bool needs_zero_fill(const HaliteLazyLoad *lazy, uint32_t page)
{
    return halite_page_map_get_slot(lazy->page_map, page) == HALITE_SLOT_NONE;
}

/*
 * Anonymous zero pages take no memory, so adjacent zero pages in the chunk are
 * filled too.  Takes fill_lock.
 */
static void fill_zeros(HaliteLazyLoad *lazy, const HaliteFault *fault,
                       GError **error)
{
    const GuestmemRegion *region = fault->region;
    uint32_t first_page = fault->page, end_page = first_page + 1;

    pthread_rwlock_rdlock(&lazy->fill_lock);
    if (region->host.fd < 0 && needs_zero_fill(lazy, first_page)) {
        while (first_page % GUESTMEM_CHUNK_PAGES &&
               needs_zero_fill(lazy, first_page - 1)) {
            first_page--;
        }
        while (end_page % GUESTMEM_CHUNK_PAGES &&
               end_page < region->first_page + region->page_count &&
               needs_zero_fill(lazy, end_page)) {
            end_page++;
        }
    }
    if (halite_userfault_fill(lazy->userfault,
                              guestmem_region_get_host(region, first_page),
                              nullptr, end_page - first_page, error)) {
        while (first_page < end_page) {
            halite_page_map_set_slot(lazy->page_map, first_page++,
                                     HALITE_SLOT_INSTALLED);
        }
    }
    if (fault->is_write) {
        mark_chunk_used(lazy, fault->page);
    }
    pthread_rwlock_unlock(&lazy->fill_lock);
}

void halite_lazy_load_serve_fault(void *opaque, const HaliteFault *fault)
{
    HaliteLazyLoad *lazy = opaque;
    HaliteInstaller **installer =
        &lazy->fault_installers[fault->fault_thread_index];
    uint32_t slot = halite_page_map_get_slot(lazy->page_map, fault->page);
    GError *error = nullptr;

    if (!*installer) {
        *installer = halite_installer_new(lazy);
    }
    lazy->options.progress->faults++;
    if (halite_slot_is_stored(slot)) {
        halite_lazy_load_install_page(lazy, *installer, fault->page, slot,
                                      &error);
        halite_access_trace_add(lazy->access_trace, fault->tid, fault->page);
    }
    /*
     * Installing a page wakes its waiters, but a concurrent discard does not.
     */
    if (!error && (!halite_slot_is_stored(slot) ||
                   halite_page_map_get_slot(lazy->page_map, fault->page) !=
                       HALITE_SLOT_INSTALLED)) {
        g_assert(!halite_slot_is_stored(
            halite_page_map_get_slot(lazy->page_map, fault->page)));
        fill_zeros(lazy, fault, &error);
    }
    if (error) {
        lazy->options.fatal_error_cb(error);
    }
}
