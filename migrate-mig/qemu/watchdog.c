/*
 * Fail a switchover that makes no progress
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "migrate-mig/qemu/trace.h"
#include "migrate-mig/qemu/watchdog.h"
#include "migration/migration-stats.h"
#include "qapi/qapi-commands-yank.h"
#include "qemu/yank.h"
#include "util/thread.h"

#define TIMEOUT_SECONDS 30
#define POLL_INTERVAL_MS 100

typedef enum WatchdogState {
    WATCHDOG_RAM,
    WATCHDOG_DEVICE_STATE,
    WATCHDOG_COMMITTED,
    WATCHDOG_EXPIRED,
} WatchdogState;

struct HmigWatchdog {
    HmigSender *sender;
    HaliteThreads thread;
    QemuSemaphore stop;
    WatchdogState state; /* atomic */
};

static uint64_t get_progress(HmigWatchdog *watchdog)
{
    uint64_t reply_count = hmig_sender_get_status(watchdog->sender).reply_count;

    return qatomic_read(&watchdog->state) == WATCHDOG_RAM
               ? reply_count
               : reply_count + qatomic_read(&mig_stats.qemu_file_transferred) +
                     qatomic_read(&mig_stats.multifd_bytes);
}

static void fail_migration(HmigWatchdog *watchdog)
{
    MigrationState *migration = migrate_get_current();
    YankInstanceList channels = { .value = MIGRATION_YANK_INSTANCE };
    Error *err = NULL;

    error_setg(&err, "The destination has been silent for %d seconds",
               TIMEOUT_SECONDS);
    if (qatomic_xchg(&watchdog->state, WATCHDOG_EXPIRED) ==
        WATCHDOG_COMMITTED) {
        error_prepend(&err, "The guest stays paused, since the destination may "
                            "be running it: ");
        migration->vm_old_state = RUN_STATE_PAUSED;
    }
    halite_migration_fail(err);
    qmp_yank(&channels, NULL);
}

static void *run_watchdog(void *opaque)
{
    HmigWatchdog *watchdog = opaque;
    int64_t deadline_us = 0;
    uint64_t progress = UINT64_MAX;

    while (qemu_sem_timedwait(&watchdog->stop, POLL_INTERVAL_MS) &&
           qatomic_read(&migrate_get_current()->state) !=
               MIGRATION_STATUS_COMPLETED) {
        uint64_t new_progress = get_progress(watchdog);

        if (new_progress != progress) {
            progress = new_progress;
            deadline_us =
                g_get_monotonic_time() + TIMEOUT_SECONDS * G_USEC_PER_SEC;
        } else if (g_get_monotonic_time() > deadline_us) {
            trace_halite_mig_watchdog_expire(qatomic_read(&watchdog->state),
                                             progress);
            fail_migration(watchdog);
            break;
        }
    }
    return NULL;
}

HmigWatchdog *hmig_watchdog_new(HmigSender *sender)
{
    HmigWatchdog *watchdog = g_new0(HmigWatchdog, 1);

    watchdog->sender = sender;
    qemu_sem_init(&watchdog->stop, 0);
    halite_threads_start(&watchdog->thread, 1, "mig/watchdog", run_watchdog,
                         watchdog);
    return watchdog;
}

void hmig_watchdog_free(HmigWatchdog *watchdog)
{
    qemu_sem_post(&watchdog->stop);
    halite_threads_join(&watchdog->thread);
    qemu_sem_destroy(&watchdog->stop);
    g_free(watchdog);
}

void hmig_watchdog_begin_device_state(HmigWatchdog *watchdog)
{
    qatomic_cmpxchg(&watchdog->state, WATCHDOG_RAM, WATCHDOG_DEVICE_STATE);
}

bool hmig_watchdog_commit(HmigWatchdog *watchdog)
{
    return qatomic_cmpxchg(&watchdog->state, WATCHDOG_DEVICE_STATE,
                           WATCHDOG_COMMITTED) == WATCHDOG_DEVICE_STATE;
}
