/*
 * Block cache: allocation, reference counts and the install queue
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/restore/block-cache.h"

#include <sys/mman.h>

#include "halite/restore/block-cache-internal.h"
#include "halite/restore/trace-hooks.h"
#include "util/buffer.h"
#include "util/thread.h"

constexpr uint64_t EXCESS_LIMIT_MIN = 4 << 20;

static bool reserve_memory(HaliteBlockCache *cache, GError **error)
{
    if (!halite_budget_reserve(&cache->reservation,
                               EXCESS_LIMIT_MIN + cache->index->blocks->len *
                                                      sizeof(CacheEntry),
                               "the cache of locality blocks", error)) {
        return false;
    }
    cache->excess_limit =
        EXCESS_LIMIT_MIN +
        GUESTMEM_PAGE_SIZE * halite_budget_reserve_optional(
                                 &cache->reservation, GUESTMEM_PAGE_SIZE,
                                 cache->memory_size / GUESTMEM_PAGE_SIZE * 2);
    return true;
}

HaliteBlockCache *halite_block_cache_new(const HaliteReader *reader,
                                         const HaliteIndex *index,
                                         HaliteProgress *progress,
                                         GError **error)
{
    HaliteBlockCache *cache = g_new(HaliteBlockCache, 1);
    uint32_t block_count = index->blocks->len;

    *cache = (HaliteBlockCache){
        .reader = reader,
        .index = index,
        .progress = progress,

        .memory_size = reader->size + (block_count + 1) * GUESTMEM_PAGE_SIZE,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .read_done = PTHREAD_COND_INITIALIZER,
        .queue_changed = PTHREAD_COND_INITIALIZER,
        .space_freed = PTHREAD_COND_INITIALIZER,
        .entries = g_new0(CacheEntry, block_count),
        .unread_count = block_count,
    };
    if (!reserve_memory(cache, error)) {
        halite_block_cache_free(cache);
        return nullptr;
    }
    cache->memory = halite_buffer_new(cache->memory_size);
    cache->pinned =
        halite_source_pin(reader->source, reader->base + reader->size, error);
    if (!cache->pinned) {
        halite_reader_annotate_error(reader, error);
        halite_block_cache_free(cache);
        return nullptr;
    }
    madvise(cache->memory, cache->memory_size, MADV_NOHUGEPAGE);
    cache->leased = halite_take_read_lease(reader->source->fd);
    trace_halite_restore_cache_new(block_count, cache->excess_limit,
                                   cache->leased);
    return cache;
}

void halite_block_cache_close_file(HaliteBlockCache *cache)
{
    if (cache->pinned) {
        /* The lease belongs to the open file description, which is shared. */
        halite_release_read_lease(cache->reader->source->fd);
        halite_source_unpin(cache->reader->source);
        cache->pinned = false;
    }
}

void halite_block_cache_free(HaliteBlockCache *cache)
{
    halite_block_cache_close_file(cache);
    halite_buffer_free(cache->memory);
    halite_budget_release(&cache->reservation);
    g_free(cache->entries);
    g_free(cache);
}

void halite_block_cache_enable_retries(HaliteBlockCache *cache,
                                       unsigned retry_seconds,
                                       HaliteDamageFn *damage_cb, void *opaque)
{
    cache->retry_timeout_us = (int64_t)retry_seconds * G_USEC_PER_SEC;
    cache->damage_cb = damage_cb;
    cache->opaque = opaque;
}

bool halite_block_cache_is_leased(const HaliteBlockCache *cache)
{
    return cache->leased;
}

bool halite_block_cache_lease_is_breaking(const HaliteBlockCache *cache)
{
    return cache->leased &&
           halite_read_lease_is_breaking(cache->reader->source->fd);
}

static void decode_validated_block(HaliteBlockCache *cache, CacheEntry *entry,
                                   HaliteBlock *block)
{
    if (!halite_block_decode(block, get_record(cache, entry - cache->entries),
                             cache->reader->machine.ram_map, nullptr)) {
        g_assert_not_reached();
    }
}

static bool acquire_block(HaliteBlockCache *cache, uint32_t block_index,
                          bool *waited, GError **error)
{
    CacheEntry *entry = &cache->entries[block_index];
    HALITE_LOCK_GUARD(&cache->lock);

    *waited = entry->state < BLOCK_QUEUED;
    if (!halite_block_cache_load_for_fault(cache, block_index, error) ||
        !entry->refcount) {
        return false;
    }
    if (entry->state == BLOCK_QUEUED) {
        g_queue_unlink(&cache->install_queue, &entry->link);
        g_queue_push_head_link(&cache->install_queue, &entry->link);
    }
    entry->refcount++;
    return true;
}

bool halite_block_cache_get_blocking(HaliteBlockCache *cache,
                                     uint32_t block_index, HaliteBlock *block,
                                     bool *waited, GError **error)
{
    if (!acquire_block(cache, block_index, waited, error)) {
        return false;
    }
    decode_validated_block(cache, &cache->entries[block_index], block);
    return true;
}

/* Called with the lock held. */
static void dequeue_entry(HaliteBlockCache *cache, CacheEntry *entry)
{
    g_queue_unlink(&cache->install_queue, &entry->link);
    entry->state = BLOCK_DEQUEUED;
    if (++cache->dequeued_count == cache->index->blocks->len) {
        pthread_cond_broadcast(&cache->queue_changed);
    }
}

static CacheEntry *dequeue_next_entry(HaliteBlockCache *cache)
{
    CacheEntry *entry;
    HALITE_LOCK_GUARD(&cache->lock);

    while (!(entry = g_queue_peek_head(&cache->install_queue))) {
        if (cache->dequeued_count == cache->index->blocks->len) {
            return nullptr;
        }
        pthread_cond_wait(&cache->queue_changed, &cache->lock);
    }
    dequeue_entry(cache, entry);
    return entry;
}

bool halite_block_cache_dequeue_blocking(HaliteBlockCache *cache,
                                         uint32_t *block_index,
                                         HaliteBlock *block)
{
    CacheEntry *entry = dequeue_next_entry(cache);

    if (entry) {
        *block_index = entry - cache->entries;
        decode_validated_block(cache, entry, block);
    }
    return entry;
}

bool halite_block_cache_note_installed(HaliteBlockCache *cache,
                                       uint32_t block_index,
                                       unsigned page_count)
{
    CacheEntry *entry = &cache->entries[block_index];
    uint64_t old_excess_size;
    HALITE_LOCK_GUARD(&cache->lock);

    old_excess_size = get_excess_size(cache, block_index);
    entry->installed_page_count += page_count;
    cache->excess_size += get_excess_size(cache, block_index) - old_excess_size;
    if (cache->excess_size <= cache->excess_limit ||
        entry->state != BLOCK_QUEUED) {
        return false;
    }
    trace_halite_restore_cache_over_limit(block_index, cache->excess_size);
    dequeue_entry(cache, entry);
    return true;
}

bool halite_block_cache_is_nearly_full(const HaliteBlockCache *cache)
{
    return cache->excess_size > cache->excess_limit / 2;
}

void halite_block_cache_put(HaliteBlockCache *cache, uint32_t block_index)
{
    bool is_last;

    pthread_mutex_lock(&cache->lock);
    is_last = !--cache->entries[block_index].refcount;
    if (is_last) {
        cache->excess_size -= get_excess_size(cache, block_index);
        pthread_cond_signal(&cache->space_freed);
    }
    pthread_mutex_unlock(&cache->lock);
    if (is_last) {
        madvise(get_record(cache, block_index),
                get_aligned_block_size(cache, block_index), MADV_DONTNEED);
    }
}
