/*
 * The encoding of the index, and of its segments, which map pages to slots
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_INDEX_SEGMENT_H
#define IMAGE_INDEX_SEGMENT_H

#include "image/codec.h"
#include "image/index.h"

typedef struct HaliteIndexHeader {
    uint32_t block_count, slot_count, duplicate_count, free_page_count;
} HaliteIndexHeader;

typedef struct HaliteIndexBlockEntry {
    uint32_t record_size;
    uint16_t page_count;
    uint8_t tier, reserved;
} HaliteIndexBlockEntry;

/* The numbers are part of the image format. */
typedef enum HalitePageKind {
    HALITE_PAGE_ABSENT,
    HALITE_PAGE_STORED,
    HALITE_PAGE_DUPLICATE,
    HALITE_PAGE_KIND_COUNT,
} HalitePageKind;

/* A decoded segment */
typedef struct HaliteSegment {
    uint8_t kinds[HALITE_SEGMENT_PAGES];
    /* Of the pages that are not absent, in their order */
    uint32_t slots[HALITE_SEGMENT_PAGES];
} HaliteSegment;

typedef struct __attribute__((packed)) HaliteEncodedSegment {
    uint32_t segment_index;
    uint16_t present_count; /* pages that are not absent */
    uint16_t compressed_size;
    uint8_t compressed[];
} HaliteEncodedSegment;

#define HALITE_ENCODED_SEGMENT_SIZE_MAX \
    (sizeof(HaliteEncodedSegment) + sizeof(HaliteSegment))

static inline uint32_t halite_count_segments(const GuestmemRamMap *ram_map)
{
    return ram_map->end_page / HALITE_SEGMENT_PAGES + 1;
}

static inline size_t
halite_segment_get_encoded_size(const HaliteEncodedSegment *encoded)
{
    return sizeof(*encoded) + encoded->compressed_size;
}

/* Set all of @encoded but its segment index.  Overwrites @segment. */
void halite_segment_encode(HaliteEncodedSegment *encoded,
                           HaliteSegment *segment,
                           HaliteCompressor *compressor);

/* On success, each present page is in @index's RAM map and has a valid slot. */
[[nodiscard]] bool halite_segment_decode(HaliteSegment *segment,
                                         const HaliteEncodedSegment *encoded,
                                         const HaliteIndex *index,
                                         HaliteCompressor *compressor,
                                         GError **error);

#define halite_fail_malformed_index(error, ...) \
    halite_fail_damaged(error, "malformed index: " __VA_ARGS__)

#endif
