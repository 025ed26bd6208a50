/*
 * The state of the current lazy load, for the rest of QEMU to query and wait on
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "halite/qemu/hooks.h"
#include "halite/qemu/load-state.h"
#include "halite/qemu/report.h"
#include "halite/restore/trace-hooks.h"
#include "image/page-order.h"
#include "migration/blocker.h"
#include "qapi/qapi-events-halite.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"

/* Protected by @lock, because threads without the BQL use it too. */
static struct {
    GMutex lock;
    GCond state_changed;
    HaliteLazyLoad *lazy;
    HaliteLoadPhase phase;
    struct stat file_stat;
    char *damage; /* why pages cannot be read; NULL if all can */

    /* The page order that the load recorded for the next save */
    GArray *order;
    GuestmemRamMap *ram_map;
} load;

static Error *migration_blocker; /* BQL */

#define LOCK_LOAD() \
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&load.lock)

static const char *const phase_names[] = {
    [HALITE_LOAD_NONE] = "none",
    [HALITE_LOAD_INSTALLING] = "installing",
    [HALITE_LOAD_READING] = "reading",
};

/* Called with load.lock held. */
static void set_phase_locked(HaliteLoadPhase phase)
{
    trace_halite_restore_set_phase(phase_names[phase]);
    load.phase = phase;
    g_cond_broadcast(&load.state_changed);
}

void halite_load_begin(HaliteLazyLoad *lazy, const struct stat *file_stat)
{
    LOCK_LOAD();

    load.lazy = lazy;
    load.file_stat = *file_stat;
    set_phase_locked(HALITE_LOAD_READING);
}

void halite_load_set_phase(HaliteLoadPhase phase)
{
    LOCK_LOAD();

    set_phase_locked(phase);
}

void halite_load_end(GArray *order, GuestmemRamMap *ram_map)
{
    LOCK_LOAD();

    load.lazy = NULL;
    load.order = order;
    load.ram_map = ram_map;
    set_phase_locked(HALITE_LOAD_NONE);
}

char *halite_load_get_damage(void)
{
    LOCK_LOAD();

    return g_strdup(load.damage);
}

bool halite_load_check(Error **errp)
{
    g_autofree char *damage = halite_load_get_damage();

    if (damage) {
        error_setg(errp, "part of guest RAM has not been restored: %s", damage);
    }
    return !damage;
}

/* libvirt checks for blockers before it truncates a save's output file. */
void halite_load_update_blocker(void *opaque)
{
    migrate_del_blocker(&migration_blocker);
    if (!halite_load_check(&migration_blocker)) {
        /* This fails during a migration, whose cleanup calls this again. */
        migrate_add_blocker_internal(&migration_blocker, NULL);
    }
}

static void report_damage_bh(void *opaque)
{
    g_autofree char *damage = opaque;

    halite_load_update_blocker(NULL);
    if (damage) {
        error_report("halite: part of guest RAM cannot be restored: %s",
                     damage);
        qapi_event_send_halite_load_damaged(damage);
    } else {
        info_report("halite: the image is readable again");
    }
}

void halite_load_set_damage(void *opaque, const GError *error)
{
    LOCK_LOAD();

    g_free(load.damage);
    load.damage = g_strdup(error ? error->message : NULL);
    aio_bh_schedule_oneshot(qemu_get_aio_context(), report_damage_bh,
                            g_strdup(load.damage));
    g_cond_broadcast(&load.state_changed);
}

/* Return false at @deadline_us.  A damaged load may never reach @phase. */
static bool wait_for_phase(HaliteLoadPhase phase, int64_t deadline_us)
{
    LOCK_LOAD();

    if (load.lazy) {
        halite_lazy_load_raise_priority(load.lazy);
    }
    while (load.phase > phase && !load.damage) {
        if (!g_cond_wait_until(&load.state_changed, &load.lock, deadline_us)) {
            return false;
        }
    }
    return true;
}

bool halite_load_wait_timeout(int timeout_ms)
{
    return wait_for_phase(HALITE_LOAD_NONE,
                          g_get_monotonic_time() +
                              timeout_ms * G_TIME_SPAN_MILLISECOND);
}

static HaliteLoadPhase get_phase(void)
{
    LOCK_LOAD();

    return load.phase;
}

/* Loops, because damage can clear between the wait and the check. */
static bool require_phase(HaliteLoadPhase phase, Error **errp)
{
    while (get_phase() > phase) {
        trace_halite_restore_wait_for_phase(phase_names[phase],
                                            phase_names[get_phase()]);
        wait_for_phase(phase, g_get_monotonic_time() + G_TIME_SPAN_SECOND);
        if (!halite_load_check(errp)) {
            return false;
        }
    }
    return true;
}

bool halite_load_wait(Error **errp)
{
    return require_phase(HALITE_LOAD_NONE, errp);
}

bool halite_load_is_running(void)
{
    return get_phase() != HALITE_LOAD_NONE;
}

bool halite_load_needs_file(void)
{
    return get_phase() == HALITE_LOAD_READING;
}

bool halite_load_is_reading(const struct stat *file_stat)
{
    return halite_load_needs_file() &&
           file_stat->st_dev == load.file_stat.st_dev &&
           file_stat->st_ino == load.file_stat.st_ino;
}

bool halite_load_wait_for_file(const char *path, Error **errp)
{
    struct stat st;

    /* stat() fails for an fd set, which may still refer to the image. */
    if (halite_load_needs_file() && path &&
        (stat(path, &st) ? !g_str_has_prefix(path, "/dev/fdset/")
                         : !halite_load_is_reading(&st))) {
        return halite_load_check(errp);
    }
    return require_phase(HALITE_LOAD_INSTALLING, errp);
}

void halite_load_add_order(GArray *order, const GuestmemRamMap *ram_map)
{
    LOCK_LOAD();

    if (load.order) {
        halite_order_add_translated(order, ram_map, load.order, load.ram_map);
    }
}

void halite_load_discard(void *host, size_t length)
{
    LOCK_LOAD();

    if (load.lazy) {
        halite_lazy_load_discard_range(load.lazy, host, length);
    }
}
