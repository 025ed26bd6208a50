/*
 * A locality block: compressed memory blocks that are read together
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/block.h"

#include <inttypes.h>
#include <string.h>

static constexpr uint16_t TWO_PAGES_FLAG = 0x8000;
static constexpr uint16_t LZ4_FLAG = 0x4000;

typedef struct __attribute__((packed)) BlockEntry {
    uint32_t page;
    uint16_t size; /* ORed with the flags */
} BlockEntry;

void halite_block_init(HaliteBlock *block, HaliteTier tier)
{
    block->tier = tier;
    block->memory_block_count = block->page_count = 0;
    block->record_size = sizeof(HaliteRecord);
}

bool halite_block_add(HaliteBlock *block, const HaliteMemoryBlock *memory_block)
{
    size_t length =
        block->record_size + sizeof(BlockEntry) + memory_block->compressed_size;

    if (block->memory_block_count == HALITE_MEMORY_BLOCKS_MAX ||
        length > HALITE_RECORD_SIZE_MAX) {
        return false;
    }
    block->memory_blocks[block->memory_block_count++] = *memory_block;
    block->page_count += memory_block->page_count;
    block->record_size = length;
    return true;
}

const HaliteMemoryBlock *halite_block_find(const HaliteBlock *block,
                                           uint32_t *page_index)
{
    const HaliteMemoryBlock *memory_block = block->memory_blocks;

    while (*page_index >= memory_block->page_count) {
        *page_index -= memory_block++->page_count;
    }
    return memory_block;
}

bool halite_memory_block_decompress(const HaliteMemoryBlock *memory_block,
                                    HaliteCompressor *compressor,
                                    uint8_t *content, GError **error)
{
    size_t size = memory_block->page_count * GUESTMEM_PAGE_SIZE;

    if (memory_block->is_lz4) {
        return halite_decompress_as(compressor, HALITE_CODEC_ID_LZ4, content,
                                    size, memory_block->compressed,
                                    memory_block->compressed_size, error);
    }
    return halite_decompress(compressor, content, size,
                             memory_block->compressed,
                             memory_block->compressed_size, error);
}

void halite_block_encode(const HaliteBlock *block, HaliteRecord *record)
{
    BlockEntry *entries = (BlockEntry *)record->payload;
    uint8_t *data = (uint8_t *)&entries[block->memory_block_count];

    *record = (HaliteRecord){
        .length = block->record_size,
        .type = HALITE_RECORD_BLOCK,
        .detail = block->tier,
        .count = block->memory_block_count,
    };
    for (unsigned i = 0; i < block->memory_block_count; i++) {
        const HaliteMemoryBlock *memory_block = &block->memory_blocks[i];

        entries[i].page = memory_block->first_page;
        entries[i].size = memory_block->compressed_size |
                          (memory_block->page_count == 2 ? TWO_PAGES_FLAG : 0) |
                          (memory_block->is_lz4 ? LZ4_FLAG : 0);
        data = mempcpy(data, memory_block->compressed,
                       memory_block->compressed_size);
    }
}

#define fail_malformed(error, ...) \
    halite_fail_damaged(error, "malformed locality block: " __VA_ARGS__)

static bool check_block_header(const HaliteRecord *record, GError **error)
{
    if (record->type != HALITE_RECORD_BLOCK) {
        return fail_malformed(error, "record type %u, expected %u",
                              record->type, HALITE_RECORD_BLOCK);
    }
    if (record->detail >= HALITE_TIER_COUNT) {
        return fail_malformed(error, "tier %u, expected at most %u",
                              record->detail, HALITE_TIER_COUNT - 1);
    }
    if (!record->count || record->count > HALITE_MEMORY_BLOCKS_MAX) {
        return fail_malformed(error, "%u memory blocks, expected 1 to %u",
                              record->count, HALITE_MEMORY_BLOCKS_MAX);
    }
    if (sizeof(*record) + record->count * sizeof(BlockEntry) > record->length) {
        return fail_malformed(error,
                              "%u entries do not fit in %" PRIu32 " bytes",
                              record->count, record->length);
    }
    return true;
}

static bool check_page_range(const HaliteMemoryBlock *memory_block,
                             const GuestmemRamMap *ram_map, GError **error)
{
    uint32_t page = memory_block->first_page;
    const GuestmemRegion *region = guestmem_ram_map_find_by_page(ram_map, page);

    if (!region || page - region->first_page + memory_block->page_count >
                       region->page_count) {
        return fail_malformed(
            error, "%u pages from page %" PRIu32 " are not within a RAM block",
            memory_block->page_count, page);
    }
    if (page % memory_block->page_count) {
        return fail_malformed(error,
                              "page %" PRIu32 " is not aligned to %u pages",
                              page, memory_block->page_count);
    }
    return true;
}

bool halite_block_decode(HaliteBlock *block, const HaliteRecord *record,
                         const GuestmemRamMap *ram_map, GError **error)
{
    const BlockEntry *entries = (const BlockEntry *)record->payload;
    size_t offset = sizeof(*record) + record->count * sizeof(BlockEntry);

    if (!check_block_header(record, error)) {
        return false;
    }
    halite_block_init(block, record->detail);
    for (unsigned i = 0; i < record->count; i++) {
        HaliteMemoryBlock memory_block = {
            .first_page = entries[i].page,
            .page_count = entries[i].size & TWO_PAGES_FLAG ? 2 : 1,
            .is_lz4 = entries[i].size & LZ4_FLAG,
            .compressed_size = entries[i].size & ~(TWO_PAGES_FLAG | LZ4_FLAG),
            .compressed = (const uint8_t *)record + offset,
        };

        offset += memory_block.compressed_size;
        if (!check_page_range(&memory_block, ram_map, error)) {
            return false;
        }
        if (offset > record->length ||
            !halite_block_add(block, &memory_block)) {
            return fail_malformed(
                error,
                "memory block %u ends at byte %zu, and the limit is %" PRIu32,
                i, offset, MIN(record->length, HALITE_RECORD_SIZE_MAX));
        }
    }
    return offset == record->length ||
           fail_malformed(error, "its data ends at byte %zu, expected %" PRIu32,
                          offset, record->length);
}
