/*
 * Find pages with the same content, from many threads
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/dedup.h"

#include <string.h>
#include <xxhash.h>

#include "util/bitmap.h"
#include "util/thread.h"

/* Calls pass through the shards as through the stages of a pipeline. */
static constexpr unsigned SHARD_COUNT = 8;
static constexpr unsigned PREFETCH_DISTANCE = 4;

typedef struct Shard {
    GHashTable *pages; /* by content hash */
    pthread_mutex_t lock;
    pthread_cond_t sequence_changed;
    uint64_t next_sequence;
} Shard;

struct HaliteDedup {
    const GuestmemRamMap *ram_map;
    uint64_t seed; /* keeps a guest from forcing collisions */
    _Atomic int64_t remaining_capacity;
    uint64_t *released_chunks; /* a bitmap */
    Shard shards[SHARD_COUNT];
};

HaliteDedup *halite_dedup_new(const GuestmemRamMap *ram_map, uint64_t capacity)
{
    HaliteDedup *dedup = g_new(HaliteDedup, 1);

    *dedup = (HaliteDedup){
        .ram_map = ram_map,
        .seed = g_random_int(),
        .remaining_capacity = capacity,
        .released_chunks =
            halite_bitmap_new(ram_map->end_page / GUESTMEM_CHUNK_PAGES),
    };
    for (unsigned i = 0; i < SHARD_COUNT; i++) {
        dedup->shards[i] =
            (Shard){ g_hash_table_new(nullptr, nullptr),
                     PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };
    }
    return dedup;
}

void halite_dedup_free(HaliteDedup *dedup)
{
    for (unsigned i = 0; i < SHARD_COUNT; i++) {
        g_hash_table_unref(dedup->shards[i].pages);
    }
    g_free(dedup->released_chunks);
    g_free(dedup);
}

static void hash_page(const HaliteDedup *dedup, HaliteDedupQuery *query)
{
    GUESTMEM_RAM_MAP_READ_GUARD(dedup->ram_map);
    const uint8_t *content =
        guestmem_ram_map_get_host(dedup->ram_map, query->page);

    if (guestmem_page_is_zero(content)) {
        query->original = HALITE_DEDUP_ZERO;
    } else {
        query->original = query->page;
        query->hash =
            XXH3_64bits_withSeed(content, GUESTMEM_PAGE_SIZE, dedup->seed);
    }
}

static void look_up_hash(HaliteDedup *dedup, Shard *shard,
                         HaliteDedupQuery *query)
{
    gpointer hash = GSIZE_TO_POINTER(query->hash), candidate;
    bool is_known =
        g_hash_table_lookup_extended(shard->pages, hash, nullptr, &candidate);

    if (is_known && !halite_bitmap_test(dedup->released_chunks,
                                        GPOINTER_TO_UINT(candidate) /
                                            GUESTMEM_CHUNK_PAGES)) {
        query->original = GPOINTER_TO_UINT(candidate);
    } else if (is_known || dedup->remaining_capacity-- > 0) {
        g_hash_table_insert(shard->pages, hash, GUINT_TO_POINTER(query->page));
    }
}

static void search_shard(HaliteDedup *dedup, unsigned shard_index,
                         uint64_t sequence, HaliteDedupQuery *queries,
                         unsigned query_count)
{
    Shard *shard = &dedup->shards[shard_index];
    HALITE_LOCK_GUARD(&shard->lock);

    while (shard->next_sequence != sequence) {
        pthread_cond_wait(&shard->sequence_changed, &shard->lock);
    }
    /* GHashTable uses the low 32 bits. */
    for (unsigned i = 0; i < query_count; i++) {
        if (queries[i].original != HALITE_DEDUP_ZERO &&
            (queries[i].hash >> 32) % SHARD_COUNT == shard_index) {
            look_up_hash(dedup, shard, &queries[i]);
        }
    }
    shard->next_sequence++;
    pthread_cond_broadcast(&shard->sequence_changed);
}

static bool are_pages_equal(const GuestmemRamMap *ram_map, uint32_t a,
                            uint32_t b)
{
    GUESTMEM_RAM_MAP_READ_GUARD(ram_map);

    return !memcmp(guestmem_ram_map_get_host(ram_map, a),
                   guestmem_ram_map_get_host(ram_map, b), GUESTMEM_PAGE_SIZE);
}

void halite_dedup_find_blocking(HaliteDedup *dedup, uint64_t sequence,
                                HaliteDedupQuery *queries, unsigned query_count)
{
    for (unsigned i = 0; i < query_count; i++) {
        guestmem_ram_map_prefetch(
            dedup->ram_map,
            queries[MIN(i + PREFETCH_DISTANCE, query_count - 1)].page);
        hash_page(dedup, &queries[i]);
    }
    for (unsigned i = 0; i < SHARD_COUNT; i++) {
        search_shard(dedup, i, sequence, queries, query_count);
    }
    /* The guest controls the content, so equal hashes do not prove equality. */
    for (HaliteDedupQuery *query = queries; query < queries + query_count;
         query++) {
        if (query->original != HALITE_DEDUP_ZERO &&
            query->original != query->page &&
            !are_pages_equal(dedup->ram_map, query->original, query->page)) {
            query->original = query->page;
        }
    }
}

void halite_dedup_release_chunk(HaliteDedup *dedup, uint32_t chunk_index)
{
    halite_bitmap_set(dedup->released_chunks, chunk_index);
}
