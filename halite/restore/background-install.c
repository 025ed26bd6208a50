/*
 * Lazy load: install read-ahead blocks in the background
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/restore/lazy-load-internal.h"
#include "halite/restore/trace-hooks.h"
#include "util/cpu-contention.h"

/*
 * The guest would fault on the first URGENT_BLOCK_COUNT blocks in any case. The
 * rest are installed on idle CPUs only, until LOW_PRIORITY_TIMEOUT_MS has
 * passed or URGENT_FAULT_COUNT faults show that the guest is waiting for them.
 */
constexpr uint32_t URGENT_BLOCK_COUNT = 64;
constexpr uint64_t URGENT_FAULT_COUNT = 2000;

/* The first backoff is longer, to cover the guest's first requests. */
constexpr unsigned RESUME_DELAY_MS = 400;
constexpr unsigned INSTALL_BACKOFF_MS = 20;

static bool is_installation_urgent(const HaliteLazyLoad *lazy)
{
    return lazy->priority_raised ||
           lazy->installed_block_count < URGENT_BLOCK_COUNT ||
           lazy->options.progress->faults > URGENT_FAULT_COUNT ||
           halite_block_cache_is_nearly_full(lazy->cache) ||
           is_phase_overdue(lazy);
}

void *halite_lazy_load_install_thread(void *opaque)
{
    HaliteLazyLoad *lazy = opaque;
    g_autoptr(HaliteInstaller) installer = halite_installer_new(lazy);
    unsigned backoff_ms = RESUME_DELAY_MS;
    GError *error = nullptr;
    uint32_t block_index;

    while (halite_block_cache_dequeue_blocking(lazy->cache, &block_index,
                                               &installer->block)) {
        long preemption_count = halite_get_preemption_count();

        halite_lazy_load_finish_block(lazy, installer, block_index, &error);
        if (error) {
            lazy->options.fatal_error_cb(error);
        }
        lazy->installed_block_count++;
        if (!is_installation_urgent(lazy) &&
            halite_cpu_is_contended(preemption_count)) {
            trace_halite_restore_install_backoff(backoff_ms,
                                                 lazy->installed_block_count);
            sleep_until(lazy, backoff_ms, is_installation_urgent);
            backoff_ms = INSTALL_BACKOFF_MS;
        }
    }
    return nullptr;
}
