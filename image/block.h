/*
 * A locality block: compressed memory blocks that are read together
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_BLOCK_H
#define IMAGE_BLOCK_H

#include "guestmem/ram-map.h"
#include "image/codec.h"
#include "image/format.h"

#define HALITE_MEMORY_BLOCKS_MAX 128

/* A compressed memory block.  It has one page if the other is not stored. */
typedef struct HaliteMemoryBlock {
    uint32_t first_page;
    uint8_t page_count;
    bool is_lz4; /* rather than of the image's codec */
    uint16_t compressed_size;
    const uint8_t *compressed;
} HaliteMemoryBlock;

typedef struct HaliteBlock {
    HaliteTier tier;
    unsigned memory_block_count;
    unsigned page_count;
    size_t record_size; /* of its record */
    HaliteMemoryBlock memory_blocks[HALITE_MEMORY_BLOCKS_MAX];
} HaliteBlock;

void halite_block_init(HaliteBlock *block, HaliteTier tier);

/* Return false if @memory_block does not fit in @block. */
[[nodiscard]] bool halite_block_add(HaliteBlock *block,
                                    const HaliteMemoryBlock *memory_block);

/* Fill every field of @record but its checksum. */
void halite_block_encode(const HaliteBlock *block, HaliteRecord *record);

/* On success @block points into @record, and all its pages are in @ram_map. */
[[nodiscard]] bool halite_block_decode(HaliteBlock *block,
                                       const HaliteRecord *record,
                                       const GuestmemRamMap *ram_map,
                                       GError **error);

/*
 * Return the memory block that contains page @page_index of @block, and make
 * @page_index relative to that memory block.
 */
const HaliteMemoryBlock *halite_block_find(const HaliteBlock *block,
                                           uint32_t *page_index);

/* Decompress @memory_block into @content, with the image's @compressor. */
[[nodiscard]] bool
halite_memory_block_decompress(const HaliteMemoryBlock *memory_block,
                               HaliteCompressor *compressor, uint8_t *content,
                               GError **error);

#endif
