/*
 * An outgoing migration that writes a Halite image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * The migration thread runs as usual, but its stream omits RAM and is written
 * to memory.  The image stores that stream in two parts, before and after RAM.
 *
 * The main loop is parked whenever this thread stops or starts the guest.
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "halite/qemu/channel.h"
#include "halite/qemu/live-save.h"
#include "halite/qemu/load-state.h"
#include "halite/qemu/part-channel.h"
#include "halite/qemu/ram.h"
#include "halite/qemu/report.h"
#include "halite/qemu/save-options.h"
#include "halite/qemu/trace.h"
#include "halite/qemu/write-tracking.h"
#include "halite/save/save.h"
#include "migration/migration-stats.h"
#include "migration/migration.h"
#include "migration/options.h"
#include "migration/qemu-file.h"
#include "migration/ram.h"
#include "qemu/main-loop.h"
#include "system/runstate.h"

QEMU_BUILD_BUG_ON(HALITE_CODEC_ZSTD != (int)HALITE_CODEC_ID_ZSTD ||
                  HALITE_CODEC_LZ4 != (int)HALITE_CODEC_ID_LZ4 ||
                  HALITE_CODEC_ZLIB != (int)HALITE_CODEC_ID_ZLIB ||
                  HALITE_CODEC_AUTO != (int)HALITE_CODEC_ID_AUTO);

typedef struct SaveState {
    HaliteSave save;
    QIOChannel *channel;
    off_t image_offset; /* in the channel's file; -1 for a pipe */
    HalitePartChannel *stream;

    /* Copied at the start, because the monitor can change them at any time. */
    unsigned trace_ms;
    uint64_t buffer_size;
} SaveState;

/* Changes with the BQL held, while there is no migration thread. */
static SaveState *save_state;

/* With O_APPEND, writes go to the end regardless of the file position. */
static off_t get_write_offset(int fd)
{
    return lseek(fd, 0, fcntl(fd, F_GETFL) & O_APPEND ? SEEK_END : SEEK_CUR);
}

static void start_report(void)
{
    halite_report_reset(HALITE_STATUS_SAVING);
    halite_report.progress.total_bytes = ram_bytes_total();
    halite_report.progress.remaining_bytes = ram_bytes_total();
}

QIOChannel *halite_save_begin(QIOChannel *channel)
{
    const MigrationParameters *parameters = &migrate_get_current()->parameters;
    off_t image_offset;

    if (!migrate_halite()) {
        return channel;
    }
    image_offset = get_write_offset(halite_channel_get_fd(channel));
    save_state = g_new(SaveState, 1);
    *save_state = (SaveState){
        .save.sink = { halite_channel_write, channel,
                       (HaliteCodecId)parameters->halite_codec,
                       parameters->halite_level, MAX(image_offset, 0),
                       halite_channel_is_storage(channel)
                           ? halite_channel_sync_data
                           : NULL },
        .save.check_cancelled_cb = halite_channel_check_cancelled,
        .save.progress = &halite_report.progress,
        .channel = QIO_CHANNEL(object_ref(channel)),
        .image_offset = image_offset,
        .stream = halite_part_channel_new(),
        .trace_ms = parameters->halite_trace_time,
        .buffer_size = parameters->halite_buffer_size,
    };
    if (halite_report.status != HALITE_STATUS_LOADING) {
        start_report();
    }
    trace_halite_save_begin(halite_codec_get_name(save_state->save.sink.codec),
                            save_state->save.sink.level,
                            migrate_background_snapshot(),
                            save_state->image_offset);
    qio_channel_set_blocking(channel, false, NULL);
    return QIO_CHANNEL(save_state->stream);
}

bool halite_save_is_active(void)
{
    return save_state;
}

uint64_t halite_save_get_remaining(void)
{
    return save_state && !halite_report.is_restore
               ? halite_report.progress.remaining_bytes
               : 0;
}

/* The QEMUFile keeps a flush error, which then fails the migration. */
static HalitePart *take_stream_part(void)
{
    qemu_fflush(migrate_get_current()->to_dst_file);
    return halite_part_channel_take(save_state->stream);
}

static void unlock_and_unpark(void)
{
    halite_main_loop_unpark();
    bql_unlock();
}

static void lock_and_park(void)
{
    bql_lock();
    halite_main_loop_park();
}

static bool is_save_running(void)
{
    return halite_channel_check_cancelled(NULL);
}

static bool should_continue_tracing(void *opaque)
{
    return runstate_is_running() && is_save_running();
}

void halite_save_complete_setup(void)
{
    HaliteLiveSave *live_save = NULL;

    if (!save_state) {
        return;
    }
    save_state->save.machine.setup = take_stream_part();
    /* An earlier image at this offset will not match the guest's disks. */
    halite_channel_invalidate(save_state->channel, save_state->image_offset);

    lock_and_park();
    start_report();
    /*
     * Reserve before the CoW snapshot takes the rest of the budget.  If this
     * fails, halite_save_ram() reports it.
     */
    if (halite_save_reserve_memory(&save_state->save.reservation,
                                   save_state->save.sink.level, NULL) &&
        !migrate_background_snapshot() && runstate_is_running() &&
        save_state->trace_ms) {
        live_save = halite_cow_start(NULL, save_state->trace_ms,
                                     save_state->buffer_size);
    }
    unlock_and_unpark();
    trace_halite_save_setup_done(live_save != NULL);

    /* The image holds the state at the final stop, so trace until then. */
    if (live_save) {
        halite_live_save_trace_blocking(live_save, should_continue_tracing,
                                        NULL);
    }
    if (!is_save_running()) {
        BQL_LOCK_GUARD();
        halite_cow_stop(NULL);
    }
}

/*
 * Return 0 if @cause is NULL.  Otherwise move it to the migration's error, and
 * return -EIO.
 */
static int set_save_error(GError *cause)
{
    Error *err = NULL;

    if (!cause) {
        return 0;
    }
    trace_halite_save_error(cause->message);
    halite_propagate_gerror(&err, cause);
    halite_migration_fail(err);
    return -EIO;
}

/* Unparks the main loop, and drops the BQL while it writes. */
static int write_ram(HaliteSave *save)
{
    GError *cause = NULL;
    bool ok;

    unlock_and_unpark();
    ok = halite_save_ram_blocking(save, &cause);
    bql_lock();

    halite_report.ordered = save->ordered;
    if (save->free_pages_error) {
        halite_report.free_pages_reason =
            g_strdup(save->free_pages_error->message);
    }
    return ok ? 0 : set_save_error(cause);
}

static int save_ram(HaliteSave *save)
{
    GError *cause = NULL;
    Error *err = NULL;
    int ret;

    trace_halite_save_guest_stopped();
    if (!halite_channel_check_cancelled(&cause) ||
        !halite_save_reserve_memory(&save->reservation, save->sink.level,
                                    &cause)) {
        return set_save_error(cause);
    }
    save->machine.ram_map = halite_ram_describe(&err);
    if (!save->machine.ram_map) {
        trace_halite_save_error(error_get_pretty(err));
        return halite_migration_fail(err);
    }
    save->traced_order = halite_order_new();
    halite_cow_stop_paused(save->traced_order, save->machine.ram_map);
    halite_load_add_order(save->traced_order, save->machine.ram_map);
    halite_guest_capture(&save->guest, save->machine.ram_map);
    /*
     * Also for a short pause: saving a TPM waits for a reply, which it writes
     * to RAM.
     */
    halite_write_tracking_start(save->machine.ram_map);

    /* Without a snapshot the guest stays stopped, and the image is the same. */
    if (migrate_background_snapshot()) {
        bool was_running =
            migrate_get_current()->vm_old_state == RUN_STATE_RUNNING;

        save->live_save = halite_cow_start(
            save->machine.ram_map, was_running ? save_state->trace_ms : 0,
            save_state->buffer_size);
    }
    if (save->live_save) {
        halite_report.live = true;
        return 0;
    }
    ret = write_ram(save);
    halite_main_loop_park();
    return ret;
}

/* The migration keeps its first error, which names the cause of @ret. */
static bool check_result(int ret, Error **errp)
{
    if (ret) {
        error_setg_errno(errp, -ret, "Failed to write the Halite image");
    }
    return !ret;
}

bool halite_save_ram(Error **errp)
{
    return !save_state || check_result(save_ram(&save_state->save), errp);
}

static void resume_guest(void)
{
    MigrationState *s = migrate_get_current();

    if (runstate_check(RUN_STATE_FINISH_MIGRATE)) {
        vm_resume(s->vm_old_state);
    }
    /* To QEMU, a downtime of 0 means that it has not been measured. */
    s->downtime =
        MAX(qemu_clock_get_ms(QEMU_CLOCK_REALTIME) - s->downtime_start, 1);
    trace_halite_save_guest_resumed(s->downtime);
}

/*
 * The BQL has been held since the devices were saved, so the late pages are
 * consistent with them.
 */
static int capture_device_state(HaliteSave *save)
{
    g_autofree uint64_t *written = halite_write_tracking_stop();
    GError *cause = NULL;
    bool ok =
        save->live_save
            ? halite_cow_capture_late_pages(&save->machine, written, &cause)
            : halite_writer_capture_late_pages(save->writer, written, &cause);

    save->machine.devices = take_stream_part();
    if (!ok) {
        return set_save_error(cause);
    }
    trace_halite_save_device_state(
        halite_part_get_size(save->machine.devices),
        halite_part_get_size(save->machine.late_pages) /
            sizeof(HaliteLatePage));
    return qemu_file_get_error(migrate_get_current()->to_dst_file);
}

/* Complete and sync the image.  Drops the BQL meanwhile. */
static int write_tail(HaliteSave *save)
{
    const HaliteProgress *progress = &halite_report.progress;
    GError *cause = NULL;
    bool ok;

    bql_unlock();
    ok = halite_writer_finish_blocking(save->writer, &cause) &&
         halite_channel_sync(save_state->channel, &cause);
    bql_lock();

    if (ok) {
        trace_halite_save_completed(progress->image_bytes);
        halite_report.status = HALITE_STATUS_COMPLETED;
        qatomic_set(&mig_stats.qemu_file_transferred, progress->image_bytes);
        qatomic_set(&mig_stats.normal_pages, progress->stored_pages);
        qatomic_set(&mig_stats.zero_pages,
                    progress->total_bytes / GUESTMEM_PAGE_SIZE -
                        progress->stored_pages);
    }
    return set_save_error(cause);
}

bool halite_save_finish(bool devices_saved, Error **errp)
{
    HaliteSave *save = save_state ? &save_state->save : NULL;
    int ret;

    if (!save) {
        return devices_saved;
    }
    ret = devices_saved ? capture_device_state(save) : -EIO;
    if (migrate_background_snapshot()) {
        resume_guest();
    }
    halite_main_loop_unpark();
    if (save->live_save) {
        GError *cause = NULL;

        ret = ret ?: write_ram(save);
        /* The image's write-back overlaps with ending the snapshot. */
        save->live_save = NULL;
        halite_cow_stop(ret ? NULL : &cause);
        ret = ret ?: set_save_error(cause);
    }
    return devices_saved && check_result(ret ?: write_tail(save), errp);
}

void halite_save_cleanup(void)
{
    /* The migration's state is final only after this cleanup. */
    aio_bh_schedule_oneshot(qemu_get_aio_context(), halite_load_update_blocker,
                            NULL);
    if (!save_state) {
        return;
    }
    trace_halite_save_cleanup(
        MigrationStatus_str(migrate_get_current()->state));
    halite_cow_stop(NULL);
    /* This ends the write thread, which could undo the invalidation. */
    g_clear_pointer(&save_state->save.writer, halite_writer_free);
    /* The guest continues, so the image will not match its disks. */
    if (migrate_get_current()->state != MIGRATION_STATUS_COMPLETED) {
        halite_channel_invalidate(save_state->channel,
                                  save_state->image_offset);
        if (!halite_report.is_restore) {
            halite_report.status = HALITE_STATUS_FAILED;
        }
    }
    g_free(halite_write_tracking_stop());
    if (save_state->save.machine.ram_map) {
        halite_ram_release(save_state->save.machine.ram_map);
    }
    halite_save_clear(&save_state->save);
    /* Closing would wait for a stalled command; finalization terminates it. */
    object_unref(save_state->channel);
    object_unref(save_state->stream);
    g_clear_pointer(&save_state, g_free);
}
