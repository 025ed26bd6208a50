/*
 * Find pages with the same content, from many threads
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_DEDUP_H
#define IMAGE_DEDUP_H

#include "guestmem/ram-map.h"

typedef struct HaliteDedup HaliteDedup;

/* Bytes per page: an entry in a half-full hash table that is being resized */
#define HALITE_DEDUP_ENTRY_SIZE 48

#define HALITE_DEDUP_ZERO UINT32_MAX

typedef struct HaliteDedupQuery {
    uint32_t page;
    /*
     * The result: HALITE_DEDUP_ZERO, an earlier page with the same content, or
     * @page itself.  That earlier page was reported as its own original.
     */
    uint32_t original;
    uint64_t hash;
} HaliteDedupQuery;

/* Only the first @capacity distinct pages can become originals of others. */
HaliteDedup *halite_dedup_new(const GuestmemRamMap *ram_map, uint64_t capacity);
void halite_dedup_free(HaliteDedup *dedup);

/*
 * Answer @queries.  Calls may overlap, and have the results that they would
 * have one after another, by @sequence.  That starts at 0, and a call waits for
 * those with all lower numbers.
 */
void halite_dedup_find_blocking(HaliteDedup *dedup, uint64_t sequence,
                                HaliteDedupQuery *queries,
                                unsigned query_count);

/* Never read this 2 MiB chunk again.  No other call may be in progress. */
void halite_dedup_release_chunk(HaliteDedup *dedup, uint32_t chunk_index);

#endif
