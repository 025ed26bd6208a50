/*
 * Serialize the RAM map as the layout part of an image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_LAYOUT_H
#define IMAGE_LAYOUT_H

#include "guestmem/ram-map.h"

#define HALITE_LAYOUT_SIZE_MAX ((GUESTMEM_REGIONS_MAX + 1) * (8 + 1 + 255))

GString *halite_layout_encode(const GuestmemRamMap *ram_map);
GuestmemRamMap *halite_layout_decode(const GString *part, GError **error);

#endif
