/*
 * Select Halite's format for libvirt's saves, but not for its other migrations
 * To QEMU, a save, a snapshot, a dump and a tunnelled migration are all
 * "migrate" to a pipe.  They are distinguished by libvirt's preceding commands
 * and by the pipe's attributes.  An ambiguous case uses the stock format.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "halite/qemu/hooks.h"
#include "migration/migration.h"
#include "migration/options.h"
#include "qapi/error.h"
#include "qemu/coroutine.h"
#include "qemu/error-report.h"
#include "qemu/units.h"
#include "system/runstate.h"
#include "virt/qemu/internal.h"
#include "virt/qemu/trace.h"

#define DEFAULT_PIPE_SIZE (64 * KiB)

/* CLOCK_REALTIME of libvirt's last query for migration blockers */
static int64_t blocker_query_ns;

/* The capability was set for one save, and must be cleared afterwards. */
static bool capability_is_temporary;

static char *save_error;

static int64_t timespec_to_ns(struct timespec time)
{
    return time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

static int64_t read_clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return timespec_to_ns(now);
}

void coroutine_fn virt_record_blocker_check(void)
{
    if (virt_domain.save) {
        /* A pipe's ctime is from the coarse clock: wait for its next tick. */
        blocker_query_ns = read_clock_ns(CLOCK_REALTIME);
        trace_halite_virt_blocker_query(blocker_query_ns);
        while (read_clock_ns(CLOCK_REALTIME_COARSE) <= blocker_query_ns &&
               read_clock_ns(CLOCK_REALTIME) >= blocker_query_ns) {
            qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, SCALE_MS);
        }
    }
}

void virt_reset_save_format(void)
{
    if (capability_is_temporary) {
        trace_halite_virt_save_format_reset();
        migrate_get_current()->capabilities[MIGRATION_CAPABILITY_HALITE] =
            false;
        capability_is_temporary = false;
    }
}

const char *virt_get_save_error(void)
{
    return save_error;
}

static bool is_save_destination(int fd)
{
    struct stat st;
    int pipe_size;

    /* Only a migration to another host pauses before switchover. */
    if (migrate_pause_before_switchover() || migrate_tls() ||
        migrate_mode() != MIG_MODE_NORMAL || fstat(fd, &st)) {
        return false;
    }
    if (!S_ISFIFO(st.st_mode)) {
        return S_ISREG(st.st_mode) && migrate_mapped_ram();
    }
    /*
     * libvirt creates a dump's pipe before the query for blockers, and a save's
     * after it.  It enlarges the pipe unless the reader is a compressor, in
     * which case the user has chosen another format.
     */
    pipe_size = fcntl(fd, F_GETPIPE_SZ);
    trace_halite_virt_check_pipe(fd, timespec_to_ns(st.st_ctim),
                                 blocker_query_ns, pipe_size);
    return timespec_to_ns(st.st_ctim) > blocker_query_ns &&
           pipe_size > DEFAULT_PIPE_SIZE;
}

void virt_clear_sparse(bool *capabilities)
{
    capabilities[MIGRATION_CAPABILITY_MAPPED_RAM] = false;
    capabilities[MIGRATION_CAPABILITY_MULTIFD] = false;
}

/* Set the capability, with the checks that "migrate" makes if it is set. */
static bool enable_halite_capability(Error **errp)
{
    bool *capabilities = migrate_get_current()->capabilities;
    bool previous[MIGRATION_CAPABILITY__MAX];

    memcpy(previous, capabilities, sizeof(previous));
    virt_clear_sparse(capabilities);
    capabilities[MIGRATION_CAPABILITY_HALITE] = true;
    if (halite_check_capabilities(capabilities, errp) &&
        halite_save_is_possible(errp)) {
        return true;
    }
    memcpy(capabilities, previous, sizeof(previous));
    return false;
}

/* Return why the migration to @channel keeps its format, or NULL for a save. */
static const char *get_reason_to_keep_format(QIOChannel *channel)
{
    if (migrate_halite() || migrate_background_snapshot()) {
        return "a capability selects the format";
    }
    /*
     * A running guest is in a live snapshot, and libvirt snapshots its disks at
     * the end.  Only the stock format captures RAM at the end of a live save.
     */
    if (runstate_is_live(runstate_get())) {
        return "the guest is running";
    }
    if (!is_save_destination(halite_channel_get_fd(channel))) {
        return "the destination is not a save file";
    }
    return NULL;
}

void virt_choose_save_format(QIOChannel *channel)
{
    const char *reason;
    Error *err = NULL;

    if (!virt_domain.save) {
        return;
    }
    reason = get_reason_to_keep_format(channel);
    if (reason) {
        trace_halite_virt_save_format_unchanged(reason);
        return;
    }
    g_clear_pointer(&save_error, g_free);
    capability_is_temporary = enable_halite_capability(&err);
    if (capability_is_temporary) {
        trace_halite_virt_save_format_halite();
    } else {
        save_error = g_strdup(error_get_pretty(err));
        trace_halite_virt_save_format_fallback(save_error);
        warn_reportf_err(err, "halite: saving in stock QEMU's format: ");
    }
}
