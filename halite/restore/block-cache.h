/*
 * Cache of an image's compressed locality blocks during a lazy load
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_RESTORE_BLOCK_CACHE_H
#define HALITE_RESTORE_BLOCK_CACHE_H

#include "image/progress.h"
#include "image/read-lease.h"
#include "image/reader.h"

/*
 * Each block is read once, on a page fault or by read-ahead, is validated, and
 * stays cached until it has been installed.  A block is usually smaller than
 * the guest RAM that it has yet to fill, which is reserved for the guest in any
 * case.  Only its "excess" over that size is charged to the memory budget.
 *
 * The functions take the cache's lock, and any thread may call them.
 */
typedef struct HaliteBlockCache HaliteBlockCache;

/*
 * Reads have been failing with @error; or, if that is NULL, every block that
 * failed has since been read.  Called with the cache's lock held.
 */
typedef void HaliteDamageFn(void *opaque, const GError *error);

/*
 * Borrows its arguments.  On success it has pinned the reader's source, and
 * closes it once all blocks are read or the cache is freed.
 */
HaliteBlockCache *halite_block_cache_new(const HaliteReader *reader,
                                         const HaliteIndex *index,
                                         HaliteProgress *progress,
                                         GError **error);
void halite_block_cache_free(HaliteBlockCache *cache);

/*
 * Make halite_block_cache_get_blocking() retry I/O errors for @retry_seconds.
 * Call before other threads use the cache.
 */
void halite_block_cache_enable_retries(HaliteBlockCache *cache,
                                       unsigned retry_seconds,
                                       HaliteDamageFn *damage_cb, void *opaque);

/* Whether a read lease blocks writers until the file has been read. */
bool halite_block_cache_is_leased(const HaliteBlockCache *cache);

/* Whether a writer is waiting for that lease.  Read-ahead thread only. */
bool halite_block_cache_lease_is_breaking(const HaliteBlockCache *cache);

/*
 * Take a reference to a block, reading it if necessary, and move it to the head
 * of the install queue.  @waited tells whether it had to be read.  Return false
 * if it is installed already, or with @error set.
 */
[[nodiscard]] bool halite_block_cache_get_blocking(HaliteBlockCache *cache,
                                                   uint32_t block_index,
                                                   HaliteBlock *block,
                                                   bool *waited,
                                                   GError **error);

/*
 * Dequeue the next block to install, with a reference.  Return false once all
 * blocks have been dequeued.
 */
[[nodiscard]] bool halite_block_cache_dequeue_blocking(HaliteBlockCache *cache,
                                                       uint32_t *block_index,
                                                       HaliteBlock *block);

/*
 * Record that the caller, which has a reference to the block, has installed
 * @page_count of its pages.  If this returns true, the cache is over its limit
 * and has dequeued the block: the caller must install all of it, and drop the
 * queue's reference too.
 */
[[nodiscard]] bool halite_block_cache_note_installed(HaliteBlockCache *cache,
                                                     uint32_t block_index,
                                                     unsigned page_count);

/* Whether read-ahead will soon have to wait for the installer threads. */
bool halite_block_cache_is_nearly_full(const HaliteBlockCache *cache);

/* Drop a reference.  The last one frees the block's memory. */
void halite_block_cache_put(HaliteBlockCache *cache, uint32_t block_index);

/*
 * Read ahead all blocks, at a lower priority than page faults, and then close
 * the file.  Failed reads are retried without a time limit.
 */
void halite_block_cache_read_all_blocking(HaliteBlockCache *cache);

#endif
