/*
 * The threads that compress batches into frames
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/compression-pool.h"

#include "migrate-mig/trace-hooks.h"
#include "util/queue.h"
#include "util/thread.h"

struct HmigCompressionPool {
    HmigLimits limits;
    const HmigCompressionOps *ops;
    void *opaque;
    HaliteQueue *queue; /* HmigFrameJob; NULL stops one thread */
    HaliteThreads threads;
    _Atomic bool is_cancelled;
};

static void *compress_thread(void *opaque)
{
    HmigCompressionPool *pool = opaque;
    HmigCompressor *compressor =
        hmig_compressor_new(hmig_limits_get_workspace_size(&pool->limits));
    HmigFrameJob *job;

    while ((job = halite_queue_pop_blocking(pool->queue))) {
        int level = pool->ops->choose_level(pool->opaque, job);
        int64_t start_us = g_get_monotonic_time(), duration_us;

        level = MIN(level, pool->limits.max_level);
        hmig_batch_compress(job->batch, job->frame, compressor, level,
                            &pool->is_cancelled);
        hmig_frame_finalize(job->frame->data, job->frame->len,
                            job->frame_number);
        duration_us = g_get_monotonic_time() - start_us;
        trace_halite_mig_batch_compress(job->frame_number, level,
                                        job->batch->size, job->frame->len,
                                        duration_us);
        pool->ops->complete_job(pool->opaque, job, level, duration_us / 1e6);
    }
    hmig_compressor_free(compressor);
    return nullptr;
}

HmigCompressionPool *hmig_compression_pool_new(const HmigLimits *limits,
                                               const HmigCompressionOps *ops,
                                               void *opaque)
{
    HmigCompressionPool *pool = g_new(HmigCompressionPool, 1);

    *pool = (HmigCompressionPool){
        .limits = *limits,
        .ops = ops,
        .opaque = opaque,
        .queue =
            halite_queue_new(limits->worker_count + HMIG_EXTRA_BATCH_COUNT),
    };
    halite_threads_start(&pool->threads, limits->worker_count, "mig/pack",
                         compress_thread, pool);
    return pool;
}

void hmig_compression_pool_free(HmigCompressionPool *pool)
{
    pool->is_cancelled = true;
    for (unsigned i = 0; i < pool->limits.worker_count; i++) {
        halite_queue_push_blocking(pool->queue, nullptr);
    }
    halite_threads_join(&pool->threads);
    halite_queue_free(pool->queue);
    g_free(pool);
}

void hmig_compression_pool_submit(HmigCompressionPool *pool, HmigFrameJob *job)
{
    halite_queue_push_blocking(pool->queue, job);
}
