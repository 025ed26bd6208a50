/*
 * QEMU's RAM blocks as the regions of a RAM map
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_QEMU_RAM_BLOCKS_H
#define GUESTMEM_QEMU_RAM_BLOCKS_H

#include "guestmem/ram-map.h"
#include "system/memory.h"
#include "system/ramblock.h"

/*
 * With the BQL held.  An attached region holds a reference to its RAM block
 * until guestmem_ram_map_release_blocks(), which is also needed after a
 * failure.
 */

/* @region must have the size of @block. */
void guestmem_region_attach_block(GuestmemRegion *region, RAMBlock *block);

/* Append a region that is attached to @block; return NULL on failure. */
GuestmemRegion *guestmem_ram_map_add_block(GuestmemRamMap *ram_map,
                                           RAMBlock *block, Error **errp);

/*
 * Append all migratable RAM blocks, in QEMU's order.  @skip_ignored omits those
 * that the capability x-ignore-shared excludes.
 */
[[nodiscard]] bool guestmem_ram_map_add_all_blocks(GuestmemRamMap *ram_map,
                                                   bool skip_ignored,
                                                   Error **errp);
void guestmem_ram_map_release_blocks(GuestmemRamMap *ram_map);

/* Return whether @block belongs to a memory backend.  With the BQL held. */
bool guestmem_block_is_main_ram(const RAMBlock *block);

/* The rest is for any thread, and for attached regions. */

static inline RAMBlock *guestmem_region_get_block(const GuestmemRegion *region)
{
    return ((const MemoryRegion *)region->owner)->ram_block;
}

/* Return NULL if @block is not in @ram_map. */
const GuestmemRegion *
guestmem_ram_map_find_by_block(const GuestmemRamMap *ram_map,
                               const RAMBlock *block);

/*
 * Return how many pages from @page on are a hole in a region that has
 * @holes_are_zero.  Reading such a page would allocate it.
 */
uint32_t guestmem_ram_map_count_holes(const GuestmemRamMap *ram_map,
                                      uint32_t page);

/*
 * Return whether virtio-mem has unplugged @page.  On hugetlbfs, reading such a
 * page takes one from a limited pool, or raises SIGBUS.
 */
bool guestmem_ram_map_is_unplugged(const GuestmemRamMap *ram_map,
                                   uint32_t page);

/* Clear the bits of all such pages.  @region must have a RamDiscardManager.
 */
void guestmem_region_clear_unplugged(const GuestmemRegion *region,
                                     uint64_t *bitmap);

#endif
