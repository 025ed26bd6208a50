/*
 * A lossy, lock-free hash table of fixed size
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_HASH_TABLE_H
#define MIGRATE_MIG_HASH_TABLE_H

#include <stdatomic.h>

#include "migrate-mig/hugepage-buffer.h"

/*
 * Entries can be evicted, and a lookup can return the value of another key, so
 * the caller must verify each result.  The table therefore stores no keys and
 * has no lock; any threads may use it concurrently.
 */

#define HMIG_HASH_TABLE_VALUE_BITS 42
#define HMIG_HASH_TABLE_VALUE_MASK ((1ULL << HMIG_HASH_TABLE_VALUE_BITS) - 1)
#define HMIG_HASH_TABLE_WAYS 8 /* a cache line */
#define HMIG_HASH_TABLE_MISS UINT64_MAX

typedef _Atomic uint64_t HmigBucket[HMIG_HASH_TABLE_WAYS];

typedef struct HmigHashTable {
    HmigBucket *buckets;
    uint64_t bucket_count;
} HmigHashTable;

[[nodiscard]] static inline bool
hmig_hash_table_init(HmigHashTable *table, uint64_t entry_count, GError **error)
{
    table->bucket_count = entry_count / HMIG_HASH_TABLE_WAYS + 1;
    table->buckets = hmig_hugepage_buffer_new(
        table->bucket_count * sizeof(HmigBucket), error);
    return table->buckets;
}

static inline void hmig_hash_table_clear(HmigHashTable *table)
{
    hmig_hugepage_buffer_free(table->buckets,
                              table->bucket_count * sizeof(HmigBucket));
}

static inline _Atomic uint64_t *
hmig_hash_table_get_bucket(const HmigHashTable *table, uint64_t hash)
{
    return table->buckets[(uint32_t)hash * table->bucket_count >> 32];
}

/* An entry is a tag above a value.  A tag is never 0, the free entry. */
static inline uint64_t hmig_hash_table_get_tag(uint64_t hash)
{
    return MAX(hash >> HMIG_HASH_TABLE_VALUE_BITS, 1);
}

static inline void hmig_hash_table_prefetch(const HmigHashTable *table,
                                            uint64_t hash)
{
    __builtin_prefetch(hmig_hash_table_get_bucket(table, hash));
}

static inline uint64_t hmig_hash_table_get(const HmigHashTable *table,
                                           uint64_t hash)
{
    _Atomic uint64_t *bucket = hmig_hash_table_get_bucket(table, hash);

    for (int i = 0; i < HMIG_HASH_TABLE_WAYS; i++) {
        uint64_t entry = atomic_load_explicit(bucket + i, memory_order_relaxed);

        if (entry >> HMIG_HASH_TABLE_VALUE_BITS ==
            hmig_hash_table_get_tag(hash)) {
            return entry & HMIG_HASH_TABLE_VALUE_MASK;
        }
    }
    return HMIG_HASH_TABLE_MISS;
}

/*
 * Return the previous value for @hash, or HMIG_HASH_TABLE_MISS.  A full bucket
 * evicts its oldest entry.
 */
static inline uint64_t hmig_hash_table_put(HmigHashTable *table, uint64_t hash,
                                           uint64_t value)
{
    _Atomic uint64_t *bucket = hmig_hash_table_get_bucket(table, hash);
    uint64_t tag = hmig_hash_table_get_tag(hash);
    uint64_t entry = tag << HMIG_HASH_TABLE_VALUE_BITS |
                     (value & HMIG_HASH_TABLE_VALUE_MASK);

    for (int i = 0; i < HMIG_HASH_TABLE_WAYS && entry; i++) {
        uint64_t old_entry =
            atomic_load_explicit(bucket + i, memory_order_relaxed);

        atomic_store_explicit(bucket + i, entry, memory_order_relaxed);
        if (old_entry >> HMIG_HASH_TABLE_VALUE_BITS == tag) {
            return old_entry & HMIG_HASH_TABLE_VALUE_MASK;
        }
        entry = old_entry;
    }
    return HMIG_HASH_TABLE_MISS;
}

#endif
