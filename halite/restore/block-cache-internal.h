/*
 * State shared by block-cache.c, block-read.c and read-ahead.c
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_RESTORE_BLOCK_CACHE_INTERNAL_H
#define HALITE_RESTORE_BLOCK_CACHE_INTERNAL_H

#include <pthread.h>

#include "halite/restore/block-cache.h"
#include "util/budget.h"

#define CHECKSUM_ATTEMPTS 3 /* corruption may have occurred in transit */
#define RETRY_DELAY_MIN_US 10000
#define RETRY_DELAY_MAX_US 1000000
#define BURST_IDLE_US 20000 /* so long without a fault's read ends a burst */

/* A block advances through these; a failed read returns it to BLOCK_UNREAD. */
typedef enum BlockState {
    BLOCK_UNREAD,
    BLOCK_READING,
    BLOCK_QUEUED,
    BLOCK_DEQUEUED,
} BlockState;

typedef struct CacheEntry {
    GList link; /* in the install queue; its data is this entry */
    BlockState state;
    unsigned refcount; /* the queue has one, and passes it to the installer */
    unsigned installed_page_count; /* by page faults */
    bool read_individually; /* a read that included the block has failed */
    bool failed;            /* its last individual read has failed */
} CacheEntry;

struct HaliteBlockCache {
    const HaliteReader *reader;
    const HaliteIndex *index;
    HaliteProgress *progress;
    bool pinned, leased;
    int64_t retry_timeout_us;
    HaliteDamageFn *damage_cb;
    void *opaque;
    HaliteReservation reservation;
    uint64_t excess_limit;

    /* Page-aligned records in one mapping, so that each can be freed alone */
    uint8_t *memory;
    size_t memory_size;

    pthread_mutex_t lock; /* protects all that follows */
    pthread_cond_t read_done, queue_changed, space_freed;
    CacheEntry *entries;
    GQueue install_queue;
    uint32_t unread_count;
    uint32_t dequeued_count;
    _Atomic uint64_t excess_size; /* the sum over all referenced blocks */
    int64_t failing_since_us;
    bool damage_reported;
    unsigned fault_read_count; /* reads in progress for page faults */
    int64_t burst_end_us;
};

static inline size_t get_aligned_block_size(const HaliteBlockCache *cache,
                                            uint32_t block_index)
{
    return (halite_index_get_block(cache->index, block_index)->record_size +
            GUESTMEM_PAGE_SIZE - 1) &
           -GUESTMEM_PAGE_SIZE;
}

/* In @cache->memory.  One page for each block allows for its alignment. */
static inline size_t get_record_offset(const HaliteBlockCache *cache,
                                       uint32_t block_index)
{
    return (halite_index_get_block(cache->index, block_index)->offset &
            -GUESTMEM_PAGE_SIZE) +
           block_index * GUESTMEM_PAGE_SIZE;
}

static inline HaliteRecord *get_record(const HaliteBlockCache *cache,
                                       uint32_t block_index)
{
    return (HaliteRecord *)(cache->memory +
                            get_record_offset(cache, block_index));
}

/*
 * By how much the cached block exceeds the RAM that it has yet to fill.  Called
 * with the lock held.
 */
static inline uint64_t get_excess_size(const HaliteBlockCache *cache,
                                       uint32_t block_index)
{
    int64_t uninstalled_count =
        (int64_t)halite_index_get_block(cache->index, block_index)->page_count -
        cache->entries[block_index].installed_page_count;

    return MAX((int64_t)get_aligned_block_size(cache, block_index) -
                   MAX(uninstalled_count, 0) * (int64_t)GUESTMEM_PAGE_SIZE,
               0);
}

/* Called with the lock held; drops it while sleeping. */
static inline void sleep_unlocked(HaliteBlockCache *cache, int64_t duration_us)
{
    pthread_mutex_unlock(&cache->lock);
    g_usleep(duration_us);
    pthread_mutex_lock(&cache->lock);
}

/* block-cache.c */

/* No read may be in progress or follow. */
void halite_block_cache_close_file(HaliteBlockCache *cache);

/* block-read.c.  Called with the lock held; they drop it during I/O. */

/*
 * Read consecutive unread blocks and queue them for installation.  Corrupt data
 * is read up to @attempt_count times; an I/O error fails at once.
 */
bool halite_block_cache_load_batch(HaliteBlockCache *cache,
                                   uint32_t first_block, unsigned block_count,
                                   unsigned attempt_count, GError **error);

/*
 * Wait until the block has been read, by this thread if no other is reading it.
 */
[[nodiscard]] bool halite_block_cache_load_for_fault(HaliteBlockCache *cache,
                                                     uint32_t block_index,
                                                     GError **error);

#endif
