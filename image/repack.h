/*
 * Rewrite an image with its pages in another order
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_REPACK_H
#define IMAGE_REPACK_H

#include "image/reader.h"
#include "image/writer.h"

typedef enum HaliteRepackOrder {
    HALITE_REPACK_ORDER_AS_IS,
    HALITE_REPACK_ORDER_PHYSICAL,
    HALITE_REPACK_ORDER_RANDOM,
} HaliteRepackOrder;

/*
 * The pages in @traced_order follow the resume set, and @repack_order orders
 * the rest.  @reader must be at its first locality block.  All of the image's
 * pages are held in memory.
 */
[[nodiscard]] bool
halite_repack_blocking(HaliteReader *reader, const HaliteIndex *index,
                       const GArray *traced_order,
                       HaliteRepackOrder repack_order, const HaliteSink *sink,
                       HaliteProgress *progress, GError **error);

#endif
