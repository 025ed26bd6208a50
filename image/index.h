/*
 * The image's index: its locality blocks, stored pages and duplicates
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_INDEX_H
#define IMAGE_INDEX_H

#include "image/block.h"
#include "image/part.h"
#include "util/budget.h"

/* A slot is the ordinal of a stored page in the image, starting at 0. */

#define HALITE_SEGMENT_PAGES 2048

typedef struct HaliteIndexBlock {
    uint64_t offset;
    uint32_t first_slot;
    uint32_t record_size;
    uint16_t page_count;
    uint8_t tier;
} HaliteIndexBlock;

/* @page has the content of @slot. */
typedef struct HaliteDuplicate {
    uint32_t slot;
    uint32_t page;
} HaliteDuplicate;

/*
 * Format 2 maps pages to slots, in segments that can be decoded one by one.
 * The inverse is in the "lists", which take time in proportion to RAM to build.
 * Format 1 has only the lists.
 */
typedef struct HaliteIndexSegments {
    HaliteCodecId codec;
    uint8_t *data;
    const struct HaliteEncodedSegment *
        *by_index; /* NULL if no page is present */

    pthread_mutex_t lock; /* held to build the lists */
    _Atomic bool has_lists;
    GError *error; /* why the lists cannot be built */
} HaliteIndexSegments;

typedef struct HaliteIndex {
    const GuestmemRamMap *ram_map;
    uint32_t slot_count, duplicate_count, free_page_count;
    GArray *blocks;                /* HaliteIndexBlock */
    HaliteIndexSegments *segments; /* NULL in format 1 */
    HaliteReservation reservation;

    /* The lists; see halite_index_build_lists() */
    GArray *slots;           /* uint32_t: the page in each slot */
    GArray *duplicates;      /* HaliteDuplicate, sorted by slot */
    uint64_t *present_pages; /* bitmap of stored and duplicate pages */
} HaliteIndex;

#define halite_index_get_block(index, block_index) \
    (&g_array_index((index)->blocks, HaliteIndexBlock, block_index))
#define halite_index_get_page(index, slot) \
    g_array_index((index)->slots, uint32_t, slot)
#define halite_index_get_duplicate(index, i) \
    (&g_array_index((index)->duplicates, HaliteDuplicate, i))

HaliteIndex *halite_index_new(void);
void halite_index_free(HaliteIndex *index);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteIndex, halite_index_free)

/* Append to @index->blocks.  The caller appends the slots. */
void halite_index_add_block(HaliteIndex *index, uint64_t offset,
                            uint32_t record_size, uint16_t page_count,
                            HaliteTier tier);

uint64_t halite_index_count_slots_in_blocks(const HaliteIndex *index);

/* Bytes of RAM that the stored and the duplicate pages fill. */
uint64_t halite_index_get_ram_size(const HaliteIndex *index);

/* Count the block's pages and their duplicates.  Needs the lists. */
uint64_t halite_index_count_pages(const HaliteIndex *index,
                                  uint32_t block_index);

/* Return the index of the locality block that holds @slot. */
uint32_t halite_index_find_block(const HaliteIndex *index, uint32_t slot);

/*
 * Return the index of the first duplicate of @slot or of a later slot, or the
 * duplicate count if there is none.  Needs the lists.
 */
uint32_t halite_index_find_duplicate(const HaliteIndex *index, uint32_t slot);

/*
 * Fail if @block differs from entry @block_index in its tier or page count, or,
 * once the lists are built, in its pages.
 */
[[nodiscard]] bool halite_index_check_block(const HaliteIndex *index,
                                            uint32_t block_index,
                                            const HaliteBlock *block,
                                            GError **error);

/* index-decode.c */

size_t halite_index_get_max_size(const GuestmemRamMap *ram_map);

/*
 * Decode all but the segments.  The locality blocks must span exactly
 * @start_offset to @end_offset.  @ram_map is borrowed.
 */
HaliteIndex *halite_index_decode(const HalitePart *part,
                                 const HaliteHeader *image_header,
                                 const GuestmemRamMap *ram_map,
                                 uint64_t start_offset, uint64_t end_offset,
                                 GError **error);

/*
 * Validate all segments and build the lists, unless that is done.  Thread-safe:
 * a concurrent call waits.
 */
[[nodiscard]] bool halite_index_build_lists(const HaliteIndex *index,
                                            GError **error);

#endif
