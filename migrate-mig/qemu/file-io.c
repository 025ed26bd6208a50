/*
 * Cancellable system calls on a disk's host files
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * A request in QEMU's block layer cannot be cancelled, and every drain waits
 * for it.  Here a thread makes the call on its own descriptor and into its own
 * buffer, so the request can fail while the call is still blocked.
 */
#include "qemu/osdep.h"
#include "migrate-mig/qemu/file-io.h"
#include "migrate-mig/qemu/trace.h"
#include "qemu/iov.h"
#include "qemu/lockable.h"
#include "qemu/main-loop.h"

#define POLL_INTERVAL_NS (2 * SCALE_MS)
#define MAX_QUEUE_LENGTH 128 /* each call holds a descriptor */

typedef struct FileCall {
    int fd;
    int64_t offset, size;
    int (*fn)(struct FileCall *call, uint8_t *scratch);
    int result;

    QemuMutex lock; /* once @is_cancelled is set under it, @qiov is invalid */
    bool is_cancelled;
    QEMUIOVector *qiov;

    /* Only for the main loop */
    bool is_complete;
    QemuCoSleep sleep;
} FileCall;

static void free_call(FileCall *call)
{
    qemu_mutex_destroy(&call->lock);
    g_free(call);
}

static int read_file(FileCall *call, uint8_t *scratch)
{
    for (int64_t position = 0; position < call->size;
         position += HMIG_FILE_READ_SIZE) {
        size_t size = MIN(call->size - position, HMIG_FILE_READ_SIZE);
        ssize_t read_size = RETRY_ON_EINTR(
            pread(call->fd, scratch, size, call->offset + position));

        if (read_size < 0) {
            return -errno;
        }
        /* A short read of a regular file means its end. */
        if (read_size < size && lseek(call->fd, 0, SEEK_END) >
                                    call->offset + position + read_size) {
            return -EIO;
        }
        memset(scratch + read_size, 0, size - read_size);

        QEMU_LOCK_GUARD(&call->lock);
        if (call->is_cancelled) {
            return -ECANCELED;
        }
        qemu_iovec_from_buf(call->qiov, position, scratch, size);
    }
    return 0;
}

/* Return 1 for data and 0 for a hole.  An error counts as data.
 */
static int find_extent(FileCall *call, uint8_t *scratch)
{
    off_t extent_end = lseek(call->fd, call->offset, SEEK_DATA);
    bool is_data = extent_end == call->offset;

    if (extent_end < 0) {
        return errno != ENXIO;
    }
    if (is_data) {
        extent_end = lseek(call->fd, call->offset, SEEK_HOLE);
    }
    if (extent_end <= call->offset) {
        return true;
    }
    call->size = extent_end - call->offset;
    return is_data;
}

static void complete_call(void *opaque)
{
    FileCall *call = opaque;

    if (call->is_cancelled) {
        free_call(call);
    } else {
        call->is_complete = true;
        qemu_co_sleep_wake(&call->sleep);
    }
}

static void run_call(void *opaque, uint8_t *scratch)
{
    FileCall *call = opaque;

    if (!qatomic_read(&call->is_cancelled)) {
        call->result = call->fn(call, scratch);
    }
    close(call->fd);
    aio_bh_schedule_oneshot(qemu_get_aio_context(), complete_call, call);
}

/* Run a copy of @request, and store the resulting size in the original. */
static int coroutine_fn submit_call(CoFileReader *parent, FileCall *request)
{
    HmigFileReader *reader = container_of(parent, HmigFileReader, parent);
    FileCall *call;
    int fd, result;

    if (hmig_workers_get_queue_length(reader->workers) >= MAX_QUEUE_LENGTH) {
        trace_halite_mig_file_queue_full(request->fd);
        return -EBUSY;
    }
    fd = qemu_dup(request->fd);
    if (fd < 0) {
        return -errno;
    }
    call = g_memdup2(request, sizeof(*request));
    call->fd = fd;
    qemu_mutex_init(&call->lock);
    hmig_workers_submit(reader->workers, run_call, call);
    while (!call->is_complete) {
        if (reader->should_cancel(reader)) {
            QEMU_LOCK_GUARD(&call->lock);
            trace_halite_mig_file_cancel(request->fd, request->offset);
            qatomic_set(&call->is_cancelled, true);
            return -ECANCELED;
        }
        qemu_co_sleep_ns_wakeable(&call->sleep, QEMU_CLOCK_REALTIME,
                                  POLL_INTERVAL_NS);
    }
    request->size = call->size;
    result = call->result;
    free_call(call);
    return result;
}

static int coroutine_fn co_read_file(CoFileReader *reader, int fd,
                                     int64_t offset, QEMUIOVector *qiov)
{
    FileCall call = { fd, offset, qiov->size, read_file, .qiov = qiov };

    return submit_call(reader, &call);
}

static int coroutine_fn co_find_extent(CoFileReader *reader, int fd,
                                       int64_t offset, int64_t *size)
{
    FileCall call = { fd, offset, *size, find_extent };
    int result = submit_call(reader, &call);

    *size = call.size;
    return result;
}

void hmig_file_reader_init(HmigFileReader *reader, HmigWorkers *workers,
                           bool (*should_cancel)(HmigFileReader *reader))
{
    *reader = (HmigFileReader){ { co_read_file, co_find_extent },
                                workers,
                                should_cancel };
}
