/*
 * Buffers for frames, within a limit on their total size
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/frame-pool.h"

#include "migrate-mig/trace-hooks.h"
#include "util/buffer.h"
#include "util/thread.h"

static constexpr size_t CAPACITY_GRANULARITY = 128 << 10;
static constexpr size_t MIN_FRAME_COUNT = 3;
static constexpr unsigned MAX_IDLE_COUNT = 16;

struct HmigFramePool {
    size_t size_limit, max_capacity;
    pthread_mutex_t mutex; /* protects the fields below */
    pthread_cond_t buffer_returned;
    size_t used_size, idle_size;
    GQueue idle_buffers; /* the most recently returned first */
};

static size_t get_capacity(size_t size)
{
    return (size + CAPACITY_GRANULARITY - 1) / CAPACITY_GRANULARITY *
           CAPACITY_GRANULARITY;
}

size_t hmig_frame_pool_get_min_limit(size_t max_frame_size)
{
    return MIN_FRAME_COUNT * get_capacity(max_frame_size);
}

HmigFramePool *hmig_frame_pool_new(size_t size_limit, size_t max_frame_size)
{
    HmigFramePool *pool = g_new(HmigFramePool, 1);

    *pool = (HmigFramePool){
        .size_limit = size_limit,
        .max_capacity = get_capacity(max_frame_size),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .buffer_returned = PTHREAD_COND_INITIALIZER,
    };
    return pool;
}

/* Call with the mutex held, unless no other thread uses @pool. */
static void free_oldest_idle(HmigFramePool *pool)
{
    g_autofree HmigBuffer *buffer = g_queue_pop_tail(&pool->idle_buffers);

    pool->idle_size -= buffer->capacity;
    halite_buffer_free(buffer->data);
}

void hmig_frame_pool_free(HmigFramePool *pool)
{
    g_assert(!pool->used_size);
    while (pool->idle_buffers.length) {
        free_oldest_idle(pool);
    }
    g_free(pool);
}

static bool has_capacity_locked(const HmigFramePool *pool)
{
    return pool->used_size + pool->max_capacity <= pool->size_limit;
}

bool hmig_frame_pool_has_capacity(HmigFramePool *pool)
{
    HALITE_LOCK_GUARD(&pool->mutex);
    return has_capacity_locked(pool);
}

void hmig_frame_pool_wait_for_capacity(HmigFramePool *pool)
{
    HALITE_LOCK_GUARD(&pool->mutex);
    while (!has_capacity_locked(pool)) {
        trace_halite_mig_pool_wait(pool->used_size, pool->size_limit);
        pthread_cond_wait(&pool->buffer_returned, &pool->mutex);
    }
}

HmigBuffer *hmig_frame_pool_get(HmigFramePool *pool, size_t size)
{
    HALITE_LOCK_GUARD(&pool->mutex);
    size_t capacity = get_capacity(size);
    HmigBuffer *buffer;

    pool->used_size += capacity;
    for (GList *link = pool->idle_buffers.head; link; link = link->next) {
        buffer = link->data;
        if (buffer->capacity == capacity) {
            g_queue_delete_link(&pool->idle_buffers, link);
            pool->idle_size -= capacity;
            buffer->len = 0;
            return buffer;
        }
    }
    while (pool->idle_buffers.length &&
           pool->used_size + pool->idle_size > pool->size_limit) {
        free_oldest_idle(pool);
    }
    buffer = g_new(HmigBuffer, 1);
    *buffer = (HmigBuffer){ halite_buffer_new(capacity), 0, capacity };
    return buffer;
}

void hmig_frame_pool_put(HmigFramePool *pool, HmigBuffer *buffer)
{
    HALITE_LOCK_GUARD(&pool->mutex);
    if (!buffer) {
        return;
    }
    pool->used_size -= buffer->capacity;
    pool->idle_size += buffer->capacity;
    g_queue_push_head(&pool->idle_buffers, buffer);
    if (pool->idle_buffers.length > MAX_IDLE_COUNT) {
        free_oldest_idle(pool);
    }
    pthread_cond_signal(&pool->buffer_returned);
}
