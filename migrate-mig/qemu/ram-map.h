/*
 * MiG's RAM map, and its record in the migration stream
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_RAM_MAP_H
#define MIGRATE_MIG_QEMU_RAM_MAP_H

#include "guestmem/qemu/ram-blocks.h"
#include "migrate-mig/format.h"

/*
 * The maps come from guestmem_ram_map_new_contiguous().  The functions that
 * fill or free one need the BQL.
 */

/* Fill the empty @ram_map with the RAM blocks that a source sends. */
bool hmig_ram_map_add_local_blocks(GuestmemRamMap *ram_map, Error **errp);

/* Release the RAM blocks of @ram_map, and free it. */
void hmig_ram_map_free(GuestmemRamMap *ram_map);

/* The destination fills its empty @ram_map with the source's page numbers. */
void hmig_ram_map_save(const GuestmemRamMap *ram_map, QEMUFile *file);
[[nodiscard]] bool coroutine_mixed_fn hmig_ram_map_load(GuestmemRamMap *ram_map,
                                                        QEMUFile *file,
                                                        Error **errp);

/* Return the source's first dirty page from @page on, or the end of the map.
 */
uint32_t hmig_ram_map_find_next_dirty(const GuestmemRamMap *ram_map,
                                      uint32_t page);

#endif
