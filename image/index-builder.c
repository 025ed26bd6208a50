/*
 * Build and encode the index of an image that is being written
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/index-builder.h"

#include <string.h>

#include "image/index-segment.h"
#include "util/bitmap.h"

struct HaliteIndexBuilder {
    uint32_t end_page, slot_count, duplicate_count;
    GArray *blocks; /* HaliteIndexBlockEntry */

    /* A page's rank is the number of candidates before it. */
    uint64_t *candidates;
    uint32_t *word_ranks; /* of the first page of each word of @candidates */

    /* By rank */
    uint32_t *entries;    /* slot + 1, or 0 for a page that was not added */
    uint64_t *duplicates; /* a bitmap */
};

HaliteIndexBuilder *halite_index_builder_new(const GuestmemRamMap *ram_map,
                                             const uint64_t *candidates)
{
    HaliteIndexBuilder *builder = g_new0(HaliteIndexBuilder, 1);
    uint32_t word_count = ram_map->end_page / 64 + 1, rank = 0;

    builder->end_page = ram_map->end_page;
    builder->blocks = g_array_new(false, false, sizeof(HaliteIndexBlockEntry));
    builder->candidates = halite_bitmap_copy(candidates, ram_map->end_page);
    builder->word_ranks = g_new(uint32_t, word_count);
    for (uint32_t i = 0; i < word_count; i++) {
        builder->word_ranks[i] = rank;
        rank += __builtin_popcountll(candidates[i]);
    }
    builder->entries = g_new0(uint32_t, rank);
    builder->duplicates = halite_bitmap_new(rank);
    return builder;
}

void halite_index_builder_free(HaliteIndexBuilder *builder)
{
    g_array_unref(builder->blocks);
    g_free(builder->candidates);
    g_free(builder->word_ranks);
    g_free(builder->entries);
    g_free(builder->duplicates);
    g_free(builder);
}

static uint32_t get_rank(const HaliteIndexBuilder *builder, uint32_t page)
{
    return builder->word_ranks[page / 64] +
           __builtin_popcountll(builder->candidates[page / 64] &
                                ((1ULL << page % 64) - 1));
}

static HalitePageKind get_kind(const HaliteIndexBuilder *builder, uint32_t rank)
{
    if (halite_bitmap_test(builder->duplicates, rank)) {
        return HALITE_PAGE_DUPLICATE;
    }
    return builder->entries[rank] ? HALITE_PAGE_STORED : HALITE_PAGE_ABSENT;
}

void halite_index_builder_add_page(HaliteIndexBuilder *builder, uint32_t page,
                                   uint32_t original)
{
    uint32_t rank = get_rank(builder, page), original_rank;

    if (original == page) {
        builder->entries[rank] = ++builder->slot_count;
        return;
    }
    original_rank = get_rank(builder, original);
    g_assert(get_kind(builder, original_rank) == HALITE_PAGE_STORED);
    builder->entries[rank] = builder->entries[original_rank];
    halite_bitmap_set(builder->duplicates, rank);
    builder->duplicate_count++;
}

void halite_index_builder_add_block(HaliteIndexBuilder *builder,
                                    const HaliteBlock *block)
{
    HaliteIndexBlockEntry entry = { block->record_size, block->page_count,
                                    block->tier };

    g_array_append_val(builder->blocks, entry);
}

void halite_index_builder_mark_duplicates(const HaliteIndexBuilder *builder,
                                          uint64_t *pages)
{
    g_autofree uint64_t *marked_entries =
        halite_bitmap_new(builder->slot_count + 1ULL);
    bool is_any_marked = false;
    uint32_t rank = 0;

    HALITE_FOREACH_BIT(page, pages, 0, builder->end_page) {
        if (halite_bitmap_test(builder->candidates, page) &&
            get_kind(builder, get_rank(builder, page)) == HALITE_PAGE_STORED) {
            halite_bitmap_set(marked_entries,
                              builder->entries[get_rank(builder, page)]);
            is_any_marked = true;
        }
    }
    if (!is_any_marked) {
        return;
    }
    HALITE_FOREACH_BIT(page, builder->candidates, 0, builder->end_page) {
        if (halite_bitmap_test(marked_entries, builder->entries[rank++])) {
            halite_bitmap_set(pages, page);
        }
    }
}

/* Return whether any page is present. */
static bool fill_segment(const HaliteIndexBuilder *builder, uint32_t first_page,
                         HaliteSegment *segment)
{
    uint32_t rank = get_rank(builder, first_page), present_count = 0;

    memset(segment->kinds, HALITE_PAGE_ABSENT, sizeof(segment->kinds));
    HALITE_FOREACH_BIT(
        page, builder->candidates, first_page,
        MIN(first_page + HALITE_SEGMENT_PAGES, builder->end_page)) {
        if (builder->entries[rank]) {
            segment->kinds[page - first_page] = get_kind(builder, rank);
            segment->slots[present_count++] = builder->entries[rank] - 1;
        }
        rank++;
    }
    return present_count;
}

bool halite_index_builder_encode(const HaliteIndexBuilder *builder,
                                 uint32_t free_page_count, HaliteCodecId codec,
                                 HalitePart *part, GError **error)
{
    HaliteIndexHeader header = { builder->blocks->len, builder->slot_count,
                                 builder->duplicate_count, free_page_count };
    g_autoptr(HaliteCompressor) compressor =
        halite_compressor_new(codec, 1, nullptr);
    g_autofree HaliteEncodedSegment *encoded =
        g_malloc(HALITE_ENCODED_SEGMENT_SIZE_MAX);
    g_autofree HaliteSegment *segment = g_new(HaliteSegment, 1);
    bool ok = halite_part_append(part, &header, sizeof(header), error) &&
              halite_part_append(
                  part, builder->blocks->data,
                  header.block_count * sizeof(HaliteIndexBlockEntry), error);

    for (uint32_t page = 0; ok && page < builder->end_page;
         page += HALITE_SEGMENT_PAGES) {
        if (fill_segment(builder, page, segment)) {
            encoded->segment_index = page / HALITE_SEGMENT_PAGES;
            halite_segment_encode(encoded, segment, compressor);
            ok = halite_part_append(
                part, encoded, halite_segment_get_encoded_size(encoded), error);
        }
    }
    return ok;
}
