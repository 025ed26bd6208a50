/*
 * Record the pages that devices write during a save
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_WRITE_TRACKING_H
#define HALITE_QEMU_WRITE_TRACKING_H

#include "guestmem/ram-map.h"

/* @ram_map is borrowed until halite_write_tracking_stop(). */
void halite_write_tracking_start(const GuestmemRamMap *ram_map);

/*
 * Return a new bitmap of the pages that QEMU has written since the start, or
 * NULL if tracking was off.
 */
uint64_t *halite_write_tracking_stop(void);

#endif
