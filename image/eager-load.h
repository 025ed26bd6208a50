/*
 * Eager load: read all of an image's pages into memory
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_EAGER_LOAD_H
#define IMAGE_EAGER_LOAD_H

#include "image/scan.h"

/* Fill the host memory of every region in the reader's RAM map. */
[[nodiscard]] bool halite_eager_load_blocking(HaliteReader *reader,
                                              HaliteProgress *progress,
                                              GError **error);

/* Zero the page at @host, without writing to it if it is zero already. */
void halite_clear_page(uint8_t *host);

#endif
