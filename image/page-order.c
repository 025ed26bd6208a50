/*
 * Page orders: lists of pages in the order in which to store them
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/page-order.h"

GArray *halite_order_new(void)
{
    return g_array_new(false, false, sizeof(uint32_t));
}

void halite_order_add(GArray *order, uint32_t page)
{
    g_array_append_val(order, page);
}

void halite_order_add_tier(GArray *order, const HaliteIndex *index,
                           HaliteTier tier)
{
    for (uint32_t n = 0; n < index->blocks->len; n++) {
        const HaliteIndexBlock *block = halite_index_get_block(index, n);

        if (block->tier != tier) {
            continue;
        }
        g_array_append_vals(order,
                            &halite_index_get_page(index, block->first_slot),
                            block->page_count);
        /*
         * A block that is not full ended at the start of another vCPU's pages.
         */
        if (block->record_size + HALITE_MEMORY_BLOCK_SIZE <
            HALITE_RECORD_SIZE_MAX) {
            halite_order_add(order, HALITE_ORDER_BLOCK_BOUNDARY);
        }
    }
}

void halite_order_add_translated(GArray *order, const GuestmemRamMap *order_map,
                                 const GArray *source,
                                 const GuestmemRamMap *source_map)
{
    g_autofree GuestmemRegion **target_regions =
        g_new(GuestmemRegion *, source_map->region_count);

    for (unsigned i = 0; i < source_map->region_count; i++) {
        target_regions[i] = guestmem_ram_map_find_by_name(
            order_map, source_map->regions[i].name);
    }
    for (unsigned i = 0; i < source->len; i++) {
        uint32_t page = halite_order_get_page(source, i);
        const GuestmemRegion *region =
            guestmem_ram_map_find_by_page(source_map, page);
        const GuestmemRegion *target_region =
            region ? target_regions[region - source_map->regions] : nullptr;

        if (!region) {
            halite_order_add(order, HALITE_ORDER_BLOCK_BOUNDARY);
        } else if (target_region &&
                   page - region->first_page < target_region->page_count) {
            halite_order_add(order, target_region->first_page +
                                        (page - region->first_page));
        }
    }
}
