/*
 * Block cache: background read-ahead, which yields to page faults
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/restore/block-cache-internal.h"
#include "halite/restore/trace-hooks.h"
#include "util/thread.h"

/*
 * A guest resumes with a burst of page faults.  During the burst, read-ahead
 * pauses after the first UNTHROTTLED_SIZE bytes of the image, so that it does
 * not compete for the disk's rate limit and for CPUs.
 */
constexpr uint64_t UNTHROTTLED_SIZE = 4 << 20;
constexpr int64_t BURST_DURATION_MAX_US = 200000;

/* Called with the lock held; drops it while sleeping. */
static void wait_for_burst_end(HaliteBlockCache *cache, int64_t start_us)
{
    int64_t wait_us;

    while (
        (wait_us = MIN(MAX(cache->burst_end_us, start_us + 2 * BURST_IDLE_US),
                       start_us + BURST_DURATION_MAX_US) -
                   g_get_monotonic_time()) > 0) {
        trace_halite_restore_read_ahead_pause(wait_us);
        sleep_unlocked(cache, wait_us);
    }
}

/*
 * How many blocks from @first_block one read can cover.  Called with the lock
 * held.
 */
static unsigned get_batch_size(const HaliteBlockCache *cache,
                               uint32_t first_block)
{
    const CacheEntry *entries = &cache->entries[first_block];
    unsigned max_count =
        MIN(HALITE_READ_BATCH_MAX, cache->index->blocks->len - first_block);
    unsigned block_count = 0;

    while (block_count < max_count &&
           entries[block_count].state == BLOCK_UNREAD &&
           !entries[block_count].read_individually) {
        block_count++;
    }
    return block_count ?: entries->state == BLOCK_UNREAD;
}

/* Try to read each unread block once.  Called with the lock held; drops it. */
static void read_unread_blocks(HaliteBlockCache *cache, int64_t start_us)
{
    for (uint32_t block_index = 0; block_index < cache->index->blocks->len;) {
        unsigned block_count, attempt_count;

        if (halite_index_get_block(cache->index, block_index)->offset >
            UNTHROTTLED_SIZE) {
            wait_for_burst_end(cache, start_us);
        }
        while (cache->excess_size > cache->excess_limit) {
            trace_halite_restore_read_ahead_cache_full(cache->excess_size,
                                                       cache->excess_limit);
            pthread_cond_wait(&cache->space_freed, &cache->lock);
        }
        while (cache->fault_read_count) {
            pthread_cond_wait(&cache->read_done, &cache->lock);
        }
        block_count = get_batch_size(cache, block_index);
        attempt_count =
            block_count > 1 || cache->damage_reported ? 1 : CHECKSUM_ATTEMPTS;
        /* After a batch fails, its blocks are read individually. */
        if (!block_count ||
            halite_block_cache_load_batch(cache, block_index, block_count,
                                          attempt_count, nullptr) ||
            block_count == 1) {
            block_index += MAX(block_count, 1);
        }
    }
}

void halite_block_cache_read_all_blocking(HaliteBlockCache *cache)
{
    int64_t start_us = g_get_monotonic_time();
    HALITE_LOCK_GUARD(&cache->lock);

    for (int64_t delay_us = RETRY_DELAY_MIN_US;;
         delay_us = MIN(2 * delay_us, RETRY_DELAY_MAX_US)) {
        read_unread_blocks(cache, start_us);
        while (cache->fault_read_count) {
            pthread_cond_wait(&cache->read_done, &cache->lock);
        }
        if (!cache->unread_count) {
            break;
        }
        trace_halite_restore_read_ahead_retry(cache->unread_count, delay_us);
        sleep_unlocked(cache, delay_us);
    }
    halite_block_cache_close_file(cache);
}
