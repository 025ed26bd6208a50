/*
 * Map from a page number to the slot and locality block that store its content
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_PAGE_MAP_H
#define IMAGE_PAGE_MAP_H

#include "image/index-segment.h"

/* The image stores nothing for the page: it is zero or was free. */
#define HALITE_SLOT_NONE UINT32_MAX
/* Set only by the map's owner: the page is in guest RAM already. */
#define HALITE_SLOT_INSTALLED (UINT32_MAX - 1)

/*
 * A duplicate page maps to the slot of its original.  The map is filled from
 * the index one segment at a time, on first use. It takes 4 bytes for each
 * page, which the caller reserves from the budget.
 */
typedef struct HalitePageMap {
    const HaliteIndex *index;
    uint32_t page_count;
    /* Slot + 1, so that entries of absent pages need not be resident */
    _Atomic uint32_t *entries;
    _Atomic bool *is_segment_pending;
    void (*fatal_error_cb)(const GError *error);

    pthread_mutex_t lock; /* held to fill a segment */
    HaliteCompressor *compressor;
    HaliteSegment segment;
} HalitePageMap;

typedef struct HalitePageLocation {
    uint32_t block_index;    /* of the locality block */
    uint32_t index_in_block; /* of the page; see halite_block_find() */
} HalitePageLocation;

/*
 * @index must outlive the result.  @fatal_error_cb gets a malformed segment's
 * error and must not return.  It may be NULL if the index's lists are built.
 */
HalitePageMap *halite_page_map_new(const HaliteIndex *index,
                                   void (*fatal_error_cb)(const GError *error));
void halite_page_map_free(HalitePageMap *map);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HalitePageMap, halite_page_map_free)

/* Return false if @page, which may be any number, has no slot. */
[[nodiscard]] bool halite_page_map_find(HalitePageMap *map, uint64_t page,
                                        HalitePageLocation *location);

HalitePageLocation halite_page_map_locate_slot(const HalitePageMap *map,
                                               uint32_t slot);

/* Whether @slot is neither HALITE_SLOT_NONE nor HALITE_SLOT_INSTALLED */
static inline bool halite_slot_is_stored(uint32_t slot)
{
    return slot < HALITE_SLOT_INSTALLED;
}

void halite_page_map_fill_segment(HalitePageMap *map, uint32_t segment_index);

/* Thread-safe.  @page must be below @map->page_count. */
static inline _Atomic uint32_t *halite_page_map_get_entry(HalitePageMap *map,
                                                          uint32_t page)
{
    if (map->is_segment_pending[page / HALITE_SEGMENT_PAGES]) {
        halite_page_map_fill_segment(map, page / HALITE_SEGMENT_PAGES);
    }
    return &map->entries[page];
}

static inline uint32_t halite_page_map_get_slot(HalitePageMap *map,
                                                uint32_t page)
{
    return *halite_page_map_get_entry(map, page) - 1;
}

static inline void halite_page_map_set_slot(HalitePageMap *map, uint32_t page,
                                            uint32_t slot)
{
    *halite_page_map_get_entry(map, page) = slot + 1;
}

#endif
