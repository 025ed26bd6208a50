/*
 * Block cache: reads from the image, retries and damage reports
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>

#include "halite/restore/block-cache-internal.h"
#include "halite/restore/trace-hooks.h"

/* I/O errors that persist for this long are reported as damage. */
constexpr int64_t IO_ERROR_REPORT_DELAY_US = 5000000;

static bool read_batch_once(HaliteBlockCache *cache, uint32_t first_block,
                            unsigned block_count, GError **error)
{
    HaliteRecord *records[HALITE_READ_BATCH_MAX];
    uint64_t read_size = 0;
    bool ok;

    for (unsigned i = 0; i < block_count; i++) {
        records[i] = get_record(cache, first_block + i);
    }
    ok = halite_reader_read_blocks(cache->reader, cache->index, first_block,
                                   block_count, records, &read_size, error);
    cache->progress->image_bytes += read_size;
    return ok;
}

/*
 * Called without the lock.  Corrupt data may come from the page cache, so each
 * failure drops the range from it.
 */
static bool read_batch(HaliteBlockCache *cache, uint32_t first_block,
                       unsigned block_count, unsigned attempt_count,
                       GError **error)
{
    off_t offset = cache->reader->base +
                   halite_index_get_block(cache->index, first_block)->offset;

    for (;;) {
        g_autoptr(GError) cause = nullptr;

        if (read_batch_once(cache, first_block, block_count, &cause)) {
            return true;
        }
        trace_halite_restore_read_failed(first_block, block_count,
                                         cause->message);
        madvise(
            get_record(cache, first_block),
            get_record_offset(cache, first_block + block_count - 1) -
                get_record_offset(cache, first_block) +
                get_aligned_block_size(cache, first_block + block_count - 1),
            MADV_DONTNEED);
        halite_source_drop_cache(cache->reader->source,
                                 offset & -GUESTMEM_PAGE_SIZE,
                                 (block_count + 1) * HALITE_RECORD_SIZE_MAX);
        if (cause->code == HALITE_ERROR_SYSTEM || !--attempt_count) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        g_usleep(RETRY_DELAY_MIN_US);
    }
}

/* Called with the lock held.  @error is NULL if the block has been read. */
static void update_damage(HaliteBlockCache *cache, uint32_t block_index,
                          const GError *error)
{
    _Atomic uint64_t *missing_pages = &cache->progress->missing_pages;
    CacheEntry *entry = &cache->entries[block_index];
    int64_t now_us;

    /* The installer threads report a malformed index. */
    if (!cache->damage_cb || (!error && !entry->failed) ||
        !halite_index_build_lists(cache->index, nullptr)) {
        return;
    }
    now_us = g_get_monotonic_time();
    if (!*missing_pages) {
        cache->failing_since_us = now_us;
    }
    if (!error) {
        *missing_pages -= halite_index_count_pages(cache->index, block_index);
    } else if (!entry->failed) {
        *missing_pages += halite_index_count_pages(cache->index, block_index);
    }
    entry->failed = error;

    if (cache->damage_reported ? !*missing_pages
                               : error && (error->code != HALITE_ERROR_SYSTEM ||
                                           now_us - cache->failing_since_us >=
                                               MIN(IO_ERROR_REPORT_DELAY_US,
                                                   cache->retry_timeout_us))) {
        cache->damage_reported = error;
        trace_halite_restore_damage(cache->damage_reported, *missing_pages);
        cache->damage_cb(cache->opaque, error);
    }
}

bool halite_block_cache_load_batch(HaliteBlockCache *cache,
                                   uint32_t first_block, unsigned block_count,
                                   unsigned attempt_count, GError **error)
{
    GError *cause = nullptr;

    for (unsigned i = 0; i < block_count; i++) {
        cache->entries[first_block + i].state = BLOCK_READING;
    }
    pthread_mutex_unlock(&cache->lock);
    read_batch(cache, first_block, block_count, attempt_count, &cause);
    pthread_mutex_lock(&cache->lock);

    for (uint32_t block_index = first_block;
         block_index < first_block + block_count; block_index++) {
        CacheEntry *entry = &cache->entries[block_index];

        entry->state = cause ? BLOCK_UNREAD : BLOCK_QUEUED;
        entry->read_individually = cause;
        if (block_count == 1) {
            update_damage(cache, block_index, cause);
        }
        if (!cause) {
            entry->refcount++;
            cache->unread_count--;
            cache->excess_size += get_excess_size(cache, block_index);
            entry->link.data = entry;
            g_queue_push_tail_link(&cache->install_queue, &entry->link);
            pthread_cond_signal(&cache->queue_changed);
        }
    }
    pthread_cond_broadcast(&cache->read_done);
    if (cause) {
        g_propagate_error(error, cause);
    }
    return !cause;
}

/*
 * I/O errors are retried, as storage may recover.  Persistent corruption is
 * not.
 */
bool halite_block_cache_load_for_fault(HaliteBlockCache *cache,
                                       uint32_t block_index, GError **error)
{
    int64_t start_us = g_get_monotonic_time();
    int64_t deadline_us = start_us + cache->retry_timeout_us;
    int64_t delay_us = RETRY_DELAY_MIN_US;
    CacheEntry *entry = &cache->entries[block_index];

    while (entry->state < BLOCK_QUEUED) {
        g_autoptr(GError) cause = nullptr;

        if (entry->state == BLOCK_READING) {
            pthread_cond_wait(&cache->read_done, &cache->lock);
            continue;
        }
        cache->fault_read_count++;
        halite_block_cache_load_batch(cache, block_index, 1, CHECKSUM_ATTEMPTS,
                                      &cause);
        cache->fault_read_count--;
        cache->burst_end_us = g_get_monotonic_time() + BURST_IDLE_US;
        if (!cause) {
            trace_halite_restore_fault_read(
                block_index, cache->burst_end_us - BURST_IDLE_US - start_us);
            break;
        }
        if (cause->code != HALITE_ERROR_SYSTEM ||
            g_get_monotonic_time() >= deadline_us) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        trace_halite_restore_fault_read_retry(block_index, delay_us);
        sleep_unlocked(cache, delay_us);
        delay_us = MIN(2 * delay_us, RETRY_DELAY_MAX_US);
    }
    return true;
}
