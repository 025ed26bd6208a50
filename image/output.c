/*
 * A ring buffer, and the thread that writes it to a sink
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/output.h"

#include <string.h>
#include <sys/mman.h>

#include "util/buffer.h"
#include "util/thread.h"

static constexpr unsigned WRITES_PER_RING = 8;

struct HaliteOutput {
    HaliteSink sink;
    HaliteThreads thread;
    size_t capacity, write_size;
    uint8_t *ring; /* followed by space for a record that wraps around */

    pthread_mutex_t lock; /* held to change what follows */
    pthread_cond_t data_added, space_freed;
    /* Positions in the ring, modulo @capacity; the image begins at @start */
    uint64_t start;
    _Atomic uint64_t synced_end, written_end, committed_end;
    bool is_flushing, is_stopping;
    GError *error;
};

/*
 * Return where the next write ends: at a multiple of the write size, or of the
 * page size if the image starts within a page.
 */
static uint64_t get_write_end(const HaliteOutput *output)
{
    size_t alignment = output->written_end < GUESTMEM_PAGE_SIZE && output->start
                           ? GUESTMEM_PAGE_SIZE
                           : output->write_size;

    return (output->written_end / alignment + 1) * alignment;
}

/* Return the size of the next write, or 0 if the thread should end. */
static size_t wait_for_data(HaliteOutput *output)
{
    uint64_t end = get_write_end(output);
    HALITE_LOCK_GUARD(&output->lock);

    while (output->committed_end < end && !output->is_flushing &&
           !output->is_stopping) {
        pthread_cond_wait(&output->data_added, &output->lock);
    }
    return output->is_stopping
               ? 0
               : MIN(end, output->committed_end) - output->written_end;
}

/*
 * A disk with a write cache seems faster than it is.  Flushing that cache while
 * there is nothing to write reveals its speed, and shortens the final sync.
 */
static void sync_if_idle(HaliteOutput *output, GError **error)
{
    if (output->sink.sync_cb && output->committed_end < get_write_end(output) &&
        output->written_end - output->synced_end >= output->capacity &&
        output->sink.sync_cb(output->sink.opaque, error)) {
        output->synced_end = output->written_end;
    }
}

static void publish_result(HaliteOutput *output, size_t written_size,
                           GError *error)
{
    HALITE_LOCK_GUARD(&output->lock);

    output->written_end += written_size;
    output->error = error;
    pthread_cond_signal(&output->space_freed);
}

static void *run_write_thread(void *opaque)
{
    HaliteOutput *output = opaque;
    GError *error = nullptr;
    size_t size;

    while (!error && (size = wait_for_data(output))) {
        if (output->sink.write_cb(output->sink.opaque,
                                  output->ring +
                                      output->written_end % output->capacity,
                                  size, &error)) {
            publish_result(output, size, nullptr);
            sync_if_idle(output, &error);
        }
    }
    publish_result(output, 0, error);
    return nullptr;
}

HaliteOutput *halite_output_new(const HaliteSink *sink, size_t capacity)
{
    HaliteOutput *output = g_new(HaliteOutput, 1);
    uint64_t start = sink->file_offset % GUESTMEM_PAGE_SIZE;

    *output = (HaliteOutput){
        .sink = *sink,
        .capacity = capacity,
        .write_size = capacity / WRITES_PER_RING,
        .ring = halite_buffer_new(capacity + HALITE_RECORD_SIZE_MAX),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .data_added = PTHREAD_COND_INITIALIZER,
        .space_freed = PTHREAD_COND_INITIALIZER,
        .start = start,
        .synced_end = start,
        .written_end = start,
        .committed_end = start,
    };
    /* Direct I/O is slower from memory that is physically scattered. */
    madvise(output->ring, capacity, MADV_HUGEPAGE);
    halite_threads_start(&output->thread, 1, "halite/write", run_write_thread,
                         output);
    return output;
}

/* Set @flag, which makes the write thread end, and join the thread. */
static void join_write_thread(HaliteOutput *output, bool *flag)
{
    pthread_mutex_lock(&output->lock);
    *flag = true;
    pthread_cond_signal(&output->data_added);
    pthread_mutex_unlock(&output->lock);
    halite_threads_join(&output->thread);
}

void halite_output_free(HaliteOutput *output)
{
    join_write_thread(output, &output->is_stopping);
    g_clear_error(&output->error);
    halite_buffer_free(output->ring);
    g_free(output);
}

uint64_t halite_output_get_offset(const HaliteOutput *output)
{
    return output->committed_end - output->start;
}

unsigned halite_output_get_backlog(const HaliteOutput *output)
{
    uint64_t written_end = output->written_end; /* first: both only rise */

    return (output->committed_end - written_end) * 100 / output->capacity;
}

uint64_t halite_output_get_unsynced(const HaliteOutput *output)
{
    uint64_t synced_end = output->synced_end;

    return (output->committed_end - synced_end) * 100 / output->capacity;
}

static bool check_error(const HaliteOutput *output, GError **error)
{
    if (output->error) {
        g_propagate_error(error, g_error_copy(output->error));
    }
    return !output->error;
}

void *halite_output_reserve_blocking(HaliteOutput *output, GError **error)
{
    HALITE_LOCK_GUARD(&output->lock);

    while (!output->error && output->committed_end + HALITE_RECORD_SIZE_MAX >
                                 output->written_end + output->capacity) {
        pthread_cond_wait(&output->space_freed, &output->lock);
    }
    return check_error(output, error)
               ? output->ring + output->committed_end % output->capacity
               : nullptr;
}

void halite_output_commit(HaliteOutput *output, size_t size)
{
    size_t end = output->committed_end % output->capacity + size;
    HALITE_LOCK_GUARD(&output->lock);

    if (end > output->capacity) {
        memcpy(output->ring, output->ring + output->capacity,
               end - output->capacity);
    }
    output->committed_end += size;
    if (output->committed_end >= get_write_end(output)) {
        pthread_cond_signal(&output->data_added);
    }
}

bool halite_output_flush_blocking(HaliteOutput *output, GError **error)
{
    join_write_thread(output, &output->is_flushing);
    return check_error(output, error);
}
