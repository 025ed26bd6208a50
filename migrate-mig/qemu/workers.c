/*
 * Threads for calls that may never return, such as reads of a hung file
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "migrate-mig/qemu/workers.h"
#include "util/buffer.h"
#include "util/thread.h"

/* Reference-counted: the owner and each thread hold one. */
struct HmigWorkers {
    GAsyncQueue *queue;
    unsigned thread_count;
    size_t scratch_size;
};

typedef struct Work {
    HmigWorkFn *fn; /* NULL ends a thread */
    void *opaque;
} Work;

static void clear_workers(void *opaque)
{
    g_async_queue_unref(((HmigWorkers *)opaque)->queue);
}

static void *run_worker(void *opaque)
{
    HmigWorkers *workers = opaque;
    g_autoptr(HaliteBuffer) scratch =
        workers->scratch_size ? halite_buffer_new(workers->scratch_size) : NULL;

    pthread_detach(pthread_self());
    for (;;) {
        g_autofree Work *work = g_async_queue_pop(workers->queue);

        if (!work->fn) {
            break;
        }
        work->fn(work->opaque, scratch);
    }
    g_atomic_rc_box_release_full(workers, clear_workers);
    return NULL;
}

size_t hmig_workers_get_memory_size(unsigned thread_count, size_t scratch_size)
{
    return thread_count * (HALITE_THREAD_STACK_SIZE + scratch_size);
}

HmigWorkers *hmig_workers_new(const char *name, unsigned thread_count,
                              size_t scratch_size)
{
    HmigWorkers *workers = g_atomic_rc_box_new(HmigWorkers);
    HaliteThreads threads;

    *workers = (HmigWorkers){ g_async_queue_new(), thread_count, scratch_size };
    for (unsigned i = 0; i < thread_count; i++) {
        g_atomic_rc_box_acquire(workers);
    }
    halite_threads_start(&threads, thread_count, name, run_worker, workers);
    return workers;
}

void hmig_workers_release(HmigWorkers *workers)
{
    for (unsigned i = 0; i < workers->thread_count; i++) {
        hmig_workers_submit(workers, NULL, NULL);
    }
    g_atomic_rc_box_release_full(workers, clear_workers);
}

void hmig_workers_submit(HmigWorkers *workers, HmigWorkFn *fn, void *opaque)
{
    Work work = { fn, opaque };

    g_async_queue_push(workers->queue, g_memdup2(&work, sizeof(work)));
}

int hmig_workers_get_queue_length(HmigWorkers *workers)
{
    return g_async_queue_length(workers->queue);
}
