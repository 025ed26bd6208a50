/*
 * Map from a page number to the slot and locality block that store its content
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/page-map.h"

#include <stdatomic.h>

#include "util/thread.h"

static void fill_entry(HalitePageMap *map, uint32_t page, uint32_t slot)
{
    atomic_store_explicit(&map->entries[page], slot + 1, memory_order_relaxed);
}

static void fill_from_lists(HalitePageMap *map)
{
    const HaliteIndex *index = map->index;

    for (uint32_t slot = 0; slot < index->slot_count; slot++) {
        fill_entry(map, halite_index_get_page(index, slot), slot);
    }
    for (uint32_t i = 0; i < index->duplicate_count; i++) {
        const HaliteDuplicate *duplicate = halite_index_get_duplicate(index, i);

        fill_entry(map, duplicate->page, duplicate->slot);
    }
}

HalitePageMap *halite_page_map_new(const HaliteIndex *index,
                                   void (*fatal_error_cb)(const GError *error))
{
    HalitePageMap *map = g_new(HalitePageMap, 1);
    uint32_t page_count = index->ram_map->end_page;
    uint32_t segment_count = halite_count_segments(index->ram_map);

    *map = (HalitePageMap){
        .index = index,
        .page_count = page_count,
        .entries = g_new0(_Atomic uint32_t, page_count),
        .is_segment_pending = g_new0(_Atomic bool, segment_count),
        .fatal_error_cb = fatal_error_cb,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!index->segments) {
        fill_from_lists(map);
        return map;
    }
    map->compressor = halite_compressor_new(index->segments->codec, 0, nullptr);
    for (uint32_t i = 0; i < segment_count; i++) {
        atomic_init(&map->is_segment_pending[i],
                    index->segments->by_index[i] != nullptr);
    }
    return map;
}

void halite_page_map_free(HalitePageMap *map)
{
    g_clear_pointer(&map->compressor, halite_compressor_free);
    g_free(map->entries);
    g_free(map->is_segment_pending);
    g_free(map);
}

void halite_page_map_fill_segment(HalitePageMap *map, uint32_t segment_index)
{
    const uint32_t *slot = map->segment.slots;
    GError *error = nullptr;
    HALITE_LOCK_GUARD(&map->lock);

    if (!map->is_segment_pending[segment_index]) {
        return;
    }
    if (!halite_segment_decode(&map->segment,
                               map->index->segments->by_index[segment_index],
                               map->index, map->compressor, &error)) {
        map->fatal_error_cb(error);
    }
    for (unsigned i = 0; i < HALITE_SEGMENT_PAGES; i++) {
        if (map->segment.kinds[i] != HALITE_PAGE_ABSENT) {
            fill_entry(map, segment_index * HALITE_SEGMENT_PAGES + i, *slot++);
        }
    }
    map->is_segment_pending[segment_index] = false;
}

HalitePageLocation halite_page_map_locate_slot(const HalitePageMap *map,
                                               uint32_t slot)
{
    uint32_t block_index = halite_index_find_block(map->index, slot);

    return (HalitePageLocation){
        block_index,
        slot - halite_index_get_block(map->index, block_index)->first_slot,
    };
}

bool halite_page_map_find(HalitePageMap *map, uint64_t page,
                          HalitePageLocation *location)
{
    uint32_t slot = page < map->page_count ? halite_page_map_get_slot(map, page)
                                           : HALITE_SLOT_NONE;

    if (!halite_slot_is_stored(slot)) {
        return false;
    }
    *location = halite_page_map_locate_slot(map, slot);
    return true;
}
