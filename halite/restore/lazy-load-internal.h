/*
 * State shared by the files that implement a lazy load
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_RESTORE_LAZY_LOAD_INTERNAL_H
#define HALITE_RESTORE_LAZY_LOAD_INTERNAL_H

#include "halite/access-trace.h"
#include "halite/restore/lazy-load.h"
#include "halite/userfault.h"
#include "image/page-map.h"
#include "util/budget.h"
#include "util/thread.h"

#define RUN_PAGES_MAX 32 /* in one UFFDIO_COPY */
#define BACKOFF_POLL_US 10000

/* A background phase yields CPUs to the guest for at most this long. */
#define LOW_PRIORITY_TIMEOUT_MS 5000

/* The decompression state of one thread */
typedef struct HaliteInstaller {
    HaliteCompressor *compressor;
    HaliteBlock block;
    /* A run of consecutive pages, decompressed but not yet installed */
    uint32_t run_first_page, run_first_slot, run_page_count;
    uint8_t run[RUN_PAGES_MAX * GUESTMEM_PAGE_SIZE];
} HaliteInstaller;

struct HaliteLazyLoad {
    const HaliteMachineState *machine;
    const GuestmemRamMap *ram_map;
    const HaliteIndex *index;
    HaliteCodecId codec;
    HaliteLazyLoadOptions options;
    HaliteBlockCache *cache;
    HaliteUserfault *userfault;
    HaliteAccessTrace *access_trace;
    unsigned vcpu_count;
    _Atomic bool priority_raised;
    bool leased;
    _Atomic bool sparse_collapse_allowed;
    HaliteReservation reservation;
    unsigned install_thread_count;
    _Atomic uint32_t installed_block_count;
    int64_t phase_start_us; /* of the installation, then of the collapse */
    HaliteThreads load_thread;
    HaliteInstaller *fault_installers[HALITE_FAULT_THREADS_MAX];

    /*
     * Held for reading from the lookup in @page_map until the page is filled,
     * and for writing by a discard, so that no stale content is installed in a
     * discarded page.
     */
    pthread_rwlock_t fill_lock;
    HalitePageMap *page_map;     /* a discarded page has HALITE_SLOT_NONE */
    uint64_t *used_chunks;       /* bitmap of candidates for a huge page */
    uint64_t *undiscarded_pages; /* bitmap */
};

static inline void mark_chunk_used(HaliteLazyLoad *lazy, uint32_t page)
{
    uint32_t chunk = page / GUESTMEM_CHUNK_PAGES;
    uint64_t *word = &lazy->used_chunks[chunk / 64], bit = 1ULL << chunk % 64;

    if (!(__atomic_load_n(word, __ATOMIC_RELAXED) & bit)) {
        __atomic_fetch_or(word, bit, __ATOMIC_RELAXED);
    }
}

static inline bool is_phase_overdue(const HaliteLazyLoad *lazy)
{
    return g_get_monotonic_time() - lazy->phase_start_us >
           LOW_PRIORITY_TIMEOUT_MS * G_TIME_SPAN_MILLISECOND;
}

/*
 * Sleep until @condition holds, the priority is raised or @timeout_ms passes.
 */
static inline void sleep_until(HaliteLazyLoad *lazy, unsigned timeout_ms,
                               bool (*condition)(const HaliteLazyLoad *))
{
    int64_t deadline_us =
        g_get_monotonic_time() + timeout_ms * G_TIME_SPAN_MILLISECOND;

    while (g_get_monotonic_time() < deadline_us && !lazy->priority_raised &&
           !condition(lazy)) {
        g_usleep(BACKOFF_POLL_US);
    }
}

/* page-install.c */

HaliteInstaller *halite_installer_new(HaliteLazyLoad *lazy);
void halite_installer_free(HaliteInstaller *installer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteInstaller, halite_installer_free)

/*
 * Install @page from @slot, reading its locality block if necessary.  Unless it
 * is a duplicate, the rest of its memory block is installed with it.
 */
void halite_lazy_load_install_page(HaliteLazyLoad *lazy,
                                   HaliteInstaller *installer, uint32_t page,
                                   uint32_t slot, GError **error);

/*
 * Install the dequeued block in @installer->block, and drop the queue's
 * reference.
 */
void halite_lazy_load_finish_block(HaliteLazyLoad *lazy,
                                   HaliteInstaller *installer,
                                   uint32_t block_index, GError **error);

/* page-fault.c */

HaliteFaultFn halite_lazy_load_serve_fault;

/* background-install.c */

/* The body of the halite/install threads; @opaque is the HaliteLazyLoad. */
void *halite_lazy_load_install_thread(void *opaque);

/* hugepage-collapse.c */

/* In the halite/load thread, after RAM is unregistered from the userfaultfd. */
void halite_lazy_load_collapse_ram(HaliteLazyLoad *lazy);

#endif
