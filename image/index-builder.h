/*
 * Build and encode the index of an image that is being written
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_INDEX_BUILDER_H
#define IMAGE_INDEX_BUILDER_H

#include "image/block.h"
#include "image/part.h"

/* Takes about 4 bytes for each candidate page.  Not thread-safe. */
typedef struct HaliteIndexBuilder HaliteIndexBuilder;

/* Only pages in the bitmap @candidates, which is copied, can be added. */
HaliteIndexBuilder *halite_index_builder_new(const GuestmemRamMap *ram_map,
                                             const uint64_t *candidates);
void halite_index_builder_free(HaliteIndexBuilder *builder);

/*
 * If @original is @page, give it the next slot.  Otherwise make it a duplicate
 * of @original, which has a slot.
 */
void halite_index_builder_add_page(HaliteIndexBuilder *builder, uint32_t page,
                                   uint32_t original);

/* The blocks must store the pages in the order of their slots. */
void halite_index_builder_add_block(HaliteIndexBuilder *builder,
                                    const HaliteBlock *block);

/* Add to the bitmap @pages the duplicates of the stored pages in it. */
void halite_index_builder_mark_duplicates(const HaliteIndexBuilder *builder,
                                          uint64_t *pages);

[[nodiscard]] bool
halite_index_builder_encode(const HaliteIndexBuilder *builder,
                            uint32_t free_page_count, HaliteCodecId codec,
                            HalitePart *part, GError **error);

#endif
