/*
 * The threads that compress batches into frames
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_COMPRESSION_POOL_H
#define MIGRATE_MIG_TRANSPORT_COMPRESSION_POOL_H

#include "migrate-mig/codec/batch.h"
#include "migrate-mig/transport/limits.h"

/* One frame, from its first page until it is output */
typedef struct HmigFrameJob {
    uint64_t frame_number;
    HmigBatch *batch;      /* NULL once @frame is complete */
    HmigBuffer *frame;     /* NULL until the job is submitted */
    double estimated_size; /* of @frame; exact once that is complete */
    double encode_s;       /* time spent in the encoder */
    bool has_dirty_pages;  /* it was begun after the bulk phase */
} HmigFrameJob;

/* The workers call these concurrently, with no lock held. */
typedef struct HmigCompressionOps {
    int (*choose_level)(void *opaque, const HmigFrameJob *job);
    /* The job's frame is finalized, and the pool no longer uses @job. */
    void (*complete_job)(void *opaque, HmigFrameJob *job, int level,
                         double duration_s);
} HmigCompressionOps;

typedef struct HmigCompressionPool HmigCompressionPool;

/* @limits gives the number of threads, and caps the level. */
HmigCompressionPool *hmig_compression_pool_new(const HmigLimits *limits,
                                               const HmigCompressionOps *ops,
                                               void *opaque);

/* Complete the submitted jobs early, with invalid frames; join the threads. */
void hmig_compression_pool_free(HmigCompressionPool *pool);

/* The queue has capacity for all of a sender's batches, so this never waits. */
void hmig_compression_pool_submit(HmigCompressionPool *pool, HmigFrameJob *job);

#endif
