/*
 * Lazy load: restore guest RAM from an image while the guest runs
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_RESTORE_LAZY_LOAD_H
#define HALITE_RESTORE_LAZY_LOAD_H

#include "halite/restore/block-cache.h"

typedef struct HaliteLazyLoad HaliteLazyLoad;

typedef struct HaliteLazyLoadOptions {
    GArray *vcpu_tids;       /* as for halite_vcpu_resolver_new() */
    unsigned record_time_ms; /* for this long, only page faults load pages */
    unsigned retry_seconds;
    HaliteProgress *progress;
    HaliteFatalErrorFn *fatal_error_cb;
    HaliteDamageFn *damage_cb;

    /* Called in the halite/load thread, in this order */
    void (*file_released_cb)(void *opaque);
    void (*finished_cb)(void *opaque);
    void *opaque;
} HaliteLazyLoadOptions;

/*
 * Register the main RAM of the reader's RAM map with @uffd, which is consumed
 * even on failure.  If that fails, or RAM would exceed the memory budget,
 * nothing has changed and the image can be loaded eagerly.  @reader and @index
 * must outlive the result.
 */
HaliteLazyLoad *halite_lazy_load_new(HaliteReader *reader,
                                     const HaliteIndex *index, int uffd,
                                     const HaliteLazyLoadOptions *options,
                                     GError **error);

/* Load all but main RAM, and start the threads.  The guest may then run. */
[[nodiscard]] bool halite_lazy_load_start_blocking(HaliteLazyLoad *lazy,
                                                   GError **error);

bool halite_lazy_load_is_leased(const HaliteLazyLoad *lazy);

/*
 * Allow partly filled chunks to be collapsed into huge pages, if all of RAM
 * fits the memory limits.  Not for a guest that has returned pages to the host.
 */
void halite_lazy_load_allow_sparse_collapse(HaliteLazyLoad *lazy);

/* End the recording time, and stop yielding CPUs to the guest. */
void halite_lazy_load_raise_priority(HaliteLazyLoad *lazy);

/* After the load: the pages in fault order, then the image's traced tier. */
GArray *halite_lazy_load_get_order(HaliteLazyLoad *lazy);

/* Call before discarding host memory, so that it is not loaded afterwards. */
void halite_lazy_load_discard_range(HaliteLazyLoad *lazy, const void *host,
                                    size_t size);

/* If the load has started, this waits for it to finish. */
void halite_lazy_load_free(HaliteLazyLoad *lazy);

#endif
