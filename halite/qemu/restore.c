/*
 * Restore: an incoming migration from a Halite image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "block/thread-pool.h"
#include "common/qemu/migration.h"
#include "halite/qemu/hooks.h"
#include "halite/qemu/load-state.h"
#include "halite/qemu/part-channel.h"
#include "halite/qemu/ram.h"
#include "halite/qemu/report.h"
#include "halite/restore/lazy-load.h"
#include "halite/restore/trace-hooks.h"
#include "hw/core/boards.h"
#include "hw/mem/memory-device.h"
#include "image/eager-load.h"
#include "image/libvirt-header.h"
#include "io/channel-file.h"
#include "migration/migration.h"
#include "migration/qemu-file.h"
#include "migration/savevm.h"
#include "qapi/qapi-commands-machine.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"

typedef struct Restore {
    HaliteReader *reader;
    HaliteIndex *index;
    HaliteLazyLoad *lazy;
    QEMUFile *device_stream; /* the image's setup and device state */
    struct stat file_stat;
    unsigned refcount; /* the incoming coroutine and the lazy load; BQL */
} Restore;

static Restore *restore;

/* Called with the BQL held. */
static void restore_unref(void)
{
    if (--restore->refcount) {
        return;
    }
    g_clear_pointer(&restore->lazy, halite_lazy_load_free);
    g_clear_pointer(&restore->index, halite_index_free);
    if (restore->reader->machine.ram_map) {
        halite_ram_release(restore->reader->machine.ram_map);
    }
    halite_reader_free(restore->reader);
    g_clear_pointer(&restore, g_free);
    if (halite_report.status == HALITE_STATUS_LOADING) {
        halite_report.status = HALITE_STATUS_COMPLETED;
    }
}

static void load_finished_bh(void *opaque)
{
    restore_unref();
}

/* Called in the halite/load thread. */
static void handle_load_finished(void *opaque)
{
    halite_load_end(halite_lazy_load_get_order(restore->lazy),
                    guestmem_ram_map_copy(restore->reader->machine.ram_map));
    aio_bh_schedule_oneshot(qemu_get_aio_context(), load_finished_bh, NULL);
}

/* Called in the halite/load thread. */
static void handle_file_released(void *opaque)
{
    halite_load_set_phase(HALITE_LOAD_INSTALLING);
}

typedef struct Step {
    bool (*fn)(GError **error);
    GError *cause;
} Step;

static int run_step_in_thread(void *opaque)
{
    Step *step = opaque;

    return step->fn(&step->cause);
}

/*
 * Run @fn in the thread pool, so that slow storage does not block the monitor.
 */
static bool coroutine_fn run_step(bool (*fn)(GError **error), Error **errp)
{
    Step step = { fn };

    return thread_pool_submit_co(run_step_in_thread, &step) ||
           halite_propagate_gerror(errp, step.cause);
}

static bool read_head(GError **error)
{
    return halite_reader_read_head(restore->reader, error);
}

static bool read_tail(GError **error)
{
    restore->index =
        halite_reader_seek_tail_without_lists(restore->reader, error);
    return restore->index;
}

static bool load_eagerly(GError **error)
{
    return halite_eager_load_blocking(restore->reader, &halite_report.progress,
                                      error);
}

/* Set up a lazy load and return NULL, or return the reason that prevents it. */
static char *coroutine_fn prepare_lazy(void)
{
    const MigrationParameters *parameters = &migrate_get_current()->parameters;
    g_autoptr(GArray) vcpu_tids = halite_get_vcpu_tids();
    HaliteLazyLoadOptions options = {
        .vcpu_tids = vcpu_tids,
        .record_time_ms = parameters->halite_record_time,
        .retry_seconds = parameters->halite_retry_time,
        .progress = &halite_report.progress,
        .fatal_error_cb = halite_exit_on_ram_loss,
        .damage_cb = halite_load_set_damage,
        .file_released_cb = handle_file_released,
        .finished_cb = handle_load_finished,
    };
    g_autoptr(GError) cause = NULL;
    Error *err = NULL;
    char *blocker;
    int uffd;

    if (!parameters->halite_lazy) {
        return g_strdup("the parameter halite-lazy is off");
    }
    if (!halite_source_is_seekable(restore->reader->source)) {
        return g_strdup("the image comes through a pipe, a socket or a device");
    }
    /* If the image is damaged, the eager load reports the offset. */
    if (!run_step(read_tail, &err)) {
        return halite_take_error_message(err);
    }
    blocker = halite_ram_get_userfault_blocker(restore->reader->machine.ram_map,
                                               HALITE_USERFAULT_MISSING);
    if (blocker || (uffd = halite_ram_open_userfaultfd(&blocker)) < 0) {
        return blocker;
    }
    restore->lazy = halite_lazy_load_new(restore->reader, restore->index, uffd,
                                         &options, &cause);
    return restore->lazy ? NULL : g_strdup(cause->message);
}

static bool coroutine_fn load_ram(Error **errp)
{
    GError *cause = NULL;

    if (!halite_ram_bind(restore->reader->machine.ram_map, errp)) {
        return false;
    }
    halite_report.eager_reason = prepare_lazy();
    if (halite_report.eager_reason) {
        trace_halite_restore_eager_fallback(halite_report.eager_reason);
        g_clear_pointer(&restore->index, halite_index_free);
        return run_step(load_eagerly, errp);
    }
    halite_report.lazy = true;
    halite_report.leased = halite_lazy_load_is_leased(restore->lazy);
    /* Do not yield: RAM is registered, but no thread serves its faults yet. */
    halite_load_begin(restore->lazy, &restore->file_stat);
    if (!halite_lazy_load_start_blocking(restore->lazy, &cause)) {
        halite_load_end(NULL, NULL);
        g_clear_pointer(&restore->lazy, halite_lazy_load_free);
        return halite_propagate_gerror(errp, cause);
    }
    restore->refcount++;
    return true;
}

/* Takes ownership of @err. */
static int fail_restore(Error *err, Error **errp)
{
    trace_halite_restore_failed(error_get_pretty(err));
    error_propagate_prepend(errp, err, "halite: ");
    return -EINVAL;
}

/* The balloon's actual size covers boot memory and DIMMs. */
static bool is_balloon_inflated(void)
{
    g_autoptr(MemoryDeviceInfoList) devices = qmp_memory_device_list();
    g_autoptr(BalloonInfo) balloon = qmp_query_balloon(NULL);
    uint64_t ram_size = current_machine->ram_size;

    for (MemoryDeviceInfoList *item = devices; item; item = item->next) {
        if (item->value->type == MEMORY_DEVICE_INFO_KIND_DIMM) {
            ram_size += item->value->u.dimm.data->size;
        }
    }
    return balloon && balloon->actual < ram_size;
}

int coroutine_mixed_fn halite_load_ram_and_devices(QEMUFile *file, Error **errp)
{
    Error *err = NULL;

    if (!restore || file != restore->device_stream) {
        return 0;
    }
    if (!load_ram(&err)) {
        return fail_restore(err, errp);
    }
    trace_halite_restore_load_devices(halite_report.lazy);
    halite_part_channel_set_source(HALITE_PART_CHANNEL(qemu_file_get_ioc(file)),
                                   restore->reader->machine.devices, false);
    return qemu_loadvm_state_main(file, migration_incoming_get_current(), errp);
}

/* Fail on an I/O error.  QEMUFile reports end of file as "Channel error". */
static bool check_stream(QEMUFile *file, GError **error)
{
    Error *err = NULL;
    g_autofree char *message = NULL;

    if (!qemu_file_get_error_obj(file, &err)) {
        return true;
    }
    message = halite_take_error_message(err);
    return g_str_has_prefix(message, "Channel error") ||
           halite_fail(error, HALITE_ERROR_SYSTEM, "%s", message);
}

static ssize_t read_stream(void *opaque, void *data, size_t size,
                           GError **error)
{
    size_t read_size = qemu_get_buffer(opaque, data, size);

    return read_size == size || check_stream(opaque, error) ? read_size : -1;
}

/* Stops at the first mismatch, so as not to wait for more of another format. */
static bool coroutine_fn has_libvirt_magic(QEMUFile *file)
{
    for (int i = 0; i < HALITE_LIBVIRT_MAGIC_SIZE; i++) {
        if (qemu_peek_byte(file, i) != HALITE_LIBVIRT_MAGIC[i]) {
            return false;
        }
    }
    return true;
}

/*
 * Whether @file has an image, bare or in a libvirt save file.  Consumes
 * nothing. A stream cannot be peeked beyond libvirt's header, so there the
 * reader rejects stock data.  Only an I/O error sets @error.
 */
static bool coroutine_fn detect_image(QEMUFile *file, HaliteSource *source,
                                      uint64_t offset, GError **error)
{
    /* A stock stream differs in its first byte. */
    if (qemu_peek_byte(file, 0) == (uint8_t)HALITE_MAGIC[0]) {
        return true;
    }
    return check_stream(file, error) && has_libvirt_magic(file) &&
           (!halite_source_is_seekable(source) ||
            halite_reader_probe(source, offset, error));
}

/*
 * A source for @file's channel, and the @offset of the channel's position in
 * it. Sets @st for a regular file.  Call before @file has buffered any data.
 */
static HaliteSource *create_source(QEMUFile *file, uint64_t *offset,
                                   struct stat *st)
{
    QIOChannel *channel = qemu_file_get_ioc(file);
    int fd = object_dynamic_cast(OBJECT(channel), TYPE_QIO_CHANNEL_FILE)
                 ? halite_channel_get_fd(channel)
                 : -1;
    off_t position = fd < 0 ? -1 : lseek(fd, 0, SEEK_CUR);
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = fd < 0 ? NULL : g_file_read_link(link, NULL);

    if (position >= 0 && !fstat(fd, st) && S_ISREG(st->st_mode)) {
        *offset = position;
        return halite_source_new_file(fd, path);
    }
    *offset = 0;
    return halite_source_new_stream(read_stream, file, path);
}

int coroutine_fn halite_load_incoming(QEMUFile *file, Error **errp)
{
    struct stat st = { 0 };
    uint64_t offset;
    g_autoptr(HaliteSource) source = create_source(file, &offset, &st);
    g_autoptr(GError) cause = NULL;
    Error *err = NULL;
    int ret;

    if (!detect_image(file, source, offset, &cause)) {
        /* QEMU would report an I/O error as an invalid migration stream. */
        if (cause) {
            error_report("%s", cause->message);
        }
        return qemu_loadvm_state(file, errp);
    }
    if (!qemu_file_set_blocking(file, true, errp)) {
        return -EIO;
    }
    trace_halite_restore_start(source->name ?: "", offset,
                               halite_source_is_seekable(source));
    halite_report_reset(HALITE_STATUS_LOADING);
    restore = g_new0(Restore, 1);
    restore->refcount = 1;
    restore->file_stat = st;
    restore->reader = halite_reader_new(source, offset);

    if (run_step(read_head, &err)) {
        g_autoptr(HalitePartChannel) part_channel = halite_part_channel_new();

        halite_part_channel_set_source(part_channel,
                                       restore->reader->machine.setup, true);
        restore->device_stream = qemu_file_new_input(QIO_CHANNEL(part_channel));
        ret = qemu_loadvm_state(restore->device_stream, errp);
        g_clear_pointer(&restore->device_stream, qemu_fclose);
    } else {
        ret = fail_restore(err, errp);
    }
    trace_halite_restore_end(ret);
    if (ret < 0) {
        halite_report.status = HALITE_STATUS_FAILED;
    } else if (restore->lazy && !is_balloon_inflated()) {
        halite_lazy_load_allow_sparse_collapse(restore->lazy);
    }
    restore_unref();
    return ret;
}
