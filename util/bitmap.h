/*
 * Bitmaps stored as arrays of uint64_t; no operation is atomic
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_BITMAP_H
#define UTIL_BITMAP_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Return a zeroed bitmap.  Free it with g_free(). */
static inline uint64_t *halite_bitmap_new(uint64_t bit_count)
{
    return g_new0(uint64_t, bit_count / 64 + 1);
}

static inline uint64_t *halite_bitmap_copy(const uint64_t *bitmap,
                                           uint64_t bit_count)
{
    return g_memdup2(bitmap, (bit_count / 64 + 1) * sizeof(*bitmap));
}

/* Count the set bits.  The bits from @bit_count on must be clear. */
static inline uint64_t halite_bitmap_count(const uint64_t *bitmap,
                                           uint64_t bit_count)
{
    uint64_t count = 0;

    for (uint64_t i = 0; i <= bit_count / 64; i++) {
        count += __builtin_popcountll(bitmap[i]);
    }
    return count;
}

static inline bool halite_bitmap_test(const uint64_t *bitmap, uint64_t bit)
{
    return bitmap[bit / 64] >> bit % 64 & 1;
}

static inline void halite_bitmap_set(uint64_t *bitmap, uint64_t bit)
{
    bitmap[bit / 64] |= 1ULL << bit % 64;
}

/* Set the bits in [@bit, @end), and return how many of them were clear. */
static inline uint64_t halite_bitmap_set_range(uint64_t *bitmap, uint64_t bit,
                                               uint64_t end)
{
    uint64_t added_count = 0;

    for (; bit < end; bit = (bit | 63) + 1) {
        uint64_t mask = ~0ULL >> (64 - MIN(end - bit, 64)) << bit % 64;

        added_count += __builtin_popcountll(mask & ~bitmap[bit / 64]);
        bitmap[bit / 64] |= mask;
    }
    return added_count;
}

static inline void halite_bitmap_clear(uint64_t *bitmap, uint64_t bit)
{
    bitmap[bit / 64] &= ~(1ULL << bit % 64);
}

/* Return the first bit in [@bit, @end) that equals @value, or @end. */
static inline uint64_t halite_bitmap_find(const uint64_t *bitmap, bool value,
                                          uint64_t bit, uint64_t end)
{
    for (; bit < end; bit = (bit | 63) + 1) {
        uint64_t word =
            (value ? bitmap[bit / 64] : ~bitmap[bit / 64]) >> bit % 64;

        if (word) {
            return MIN(bit + __builtin_ctzll(word), end);
        }
    }
    return end;
}

static inline uint64_t halite_bitmap_find_next(const uint64_t *bitmap,
                                               uint64_t bit, uint64_t end)
{
    return halite_bitmap_find(bitmap, true, bit, end);
}

/* Iterate @bit over the set bits in [@start, @end). */
#define HALITE_FOREACH_BIT(bit, bitmap, start, end)                  \
    for (uint64_t bit = halite_bitmap_find_next(bitmap, start, end); \
         (bit) < (end);                                              \
         (bit) = halite_bitmap_find_next(bitmap, (bit) + 1, end))

#endif
