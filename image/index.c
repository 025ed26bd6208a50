/*
 * The image's index: its locality blocks, stored pages and duplicates
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/index.h"

#include <inttypes.h>

HaliteIndex *halite_index_new(void)
{
    HaliteIndex *index = g_new0(HaliteIndex, 1);

    index->blocks = g_array_new(false, false, sizeof(HaliteIndexBlock));
    index->slots = g_array_new(false, false, sizeof(uint32_t));
    index->duplicates = g_array_new(false, false, sizeof(HaliteDuplicate));
    return index;
}

void halite_index_free(HaliteIndex *index)
{
    if (index->segments) {
        g_free(index->segments->data);
        g_free(index->segments->by_index);
        g_clear_error(&index->segments->error);
        g_free(index->segments);
    }
    g_array_unref(index->blocks);
    g_array_unref(index->slots);
    g_array_unref(index->duplicates);
    g_free(index->present_pages);
    halite_budget_release(&index->reservation);
    g_free(index);
}

uint64_t halite_index_count_slots_in_blocks(const HaliteIndex *index)
{
    const HaliteIndexBlock *last;

    if (!index->blocks->len) {
        return 0;
    }
    last = halite_index_get_block(index, index->blocks->len - 1);
    return (uint64_t)last->first_slot + last->page_count;
}

void halite_index_add_block(HaliteIndex *index, uint64_t offset,
                            uint32_t record_size, uint16_t page_count,
                            HaliteTier tier)
{
    HaliteIndexBlock block = { offset,
                               halite_index_count_slots_in_blocks(index),
                               record_size, page_count, tier };

    g_array_append_val(index->blocks, block);
}

/*
 * Count the elements of the sorted @array with a value below @slot at
 * @field_offset.
 */
static uint32_t count_below(GArray *array, size_t field_offset, uint32_t slot)
{
    size_t stride = g_array_get_element_size(array);
    uint32_t low = 0, high = array->len;

    while (low < high) {
        uint32_t middle = low + (high - low) / 2;

        if (*(uint32_t *)(array->data + middle * stride + field_offset) <
            slot) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

uint32_t halite_index_find_block(const HaliteIndex *index, uint32_t slot)
{
    size_t field_offset = offsetof(HaliteIndexBlock, first_slot);

    return count_below(index->blocks, field_offset, slot + 1) - 1;
}

uint32_t halite_index_find_duplicate(const HaliteIndex *index, uint32_t slot)
{
    size_t field_offset = offsetof(HaliteDuplicate, slot);

    return count_below(index->duplicates, field_offset, slot);
}

uint64_t halite_index_get_ram_size(const HaliteIndex *index)
{
    return ((uint64_t)index->slot_count + index->duplicate_count) *
           GUESTMEM_PAGE_SIZE;
}

uint64_t halite_index_count_pages(const HaliteIndex *index,
                                  uint32_t block_index)
{
    const HaliteIndexBlock *block = halite_index_get_block(index, block_index);

    return (uint64_t)block->page_count +
           halite_index_find_duplicate(index,
                                       block->first_slot + block->page_count) -
           halite_index_find_duplicate(index, block->first_slot);
}

bool halite_index_check_block(const HaliteIndex *index, uint32_t block_index,
                              const HaliteBlock *block, GError **error)
{
    const HaliteIndexBlock *entry = halite_index_get_block(index, block_index);
    uint32_t slot = entry->first_slot;
    bool has_lists = !index->segments || index->segments->has_lists;
    bool equal =
        entry->page_count == block->page_count && entry->tier == block->tier;

    for (unsigned i = 0; has_lists && equal && i < block->memory_block_count;
         i++) {
        for (unsigned j = 0; j < block->memory_blocks[i].page_count; j++) {
            equal &= halite_index_get_page(index, slot++) ==
                     block->memory_blocks[i].first_page + j;
        }
    }
    return equal || halite_fail_damaged(error,
                                        "locality block %u at byte %" PRIu64
                                        " differs from the index",
                                        block_index, entry->offset);
}
