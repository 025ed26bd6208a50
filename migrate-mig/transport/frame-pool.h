/*
 * Buffers for frames, within a limit on their total size
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_FRAME_POOL_H
#define MIGRATE_MIG_TRANSPORT_FRAME_POOL_H

#include "migrate-mig/codec/varint.h"

/* Thread-safe.  Freed buffers are reused, which saves their page faults. */
typedef struct HmigFramePool HmigFramePool;

/* Return the smallest limit that does not stall frames of @max_frame_size. */
size_t hmig_frame_pool_get_min_limit(size_t max_frame_size);

HmigFramePool *hmig_frame_pool_new(size_t size_limit, size_t max_frame_size);

/* All buffers must have been returned. */
void hmig_frame_pool_free(HmigFramePool *pool);

/* Return true if a buffer of the maximum size would stay within the limit. */
bool hmig_frame_pool_has_capacity(HmigFramePool *pool);
void hmig_frame_pool_wait_for_capacity(HmigFramePool *pool);

/*
 * Return an empty buffer of at least @size bytes.  The caller must have checked
 * the pool's capacity.
 */
HmigBuffer *hmig_frame_pool_get(HmigFramePool *pool, size_t size);

/* @buffer may be NULL. */
void hmig_frame_pool_put(HmigFramePool *pool, HmigBuffer *buffer);

#endif
