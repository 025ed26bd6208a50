/*
 * Sequential scan: read, validate and decompress a whole image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_SCAN_H
#define IMAGE_SCAN_H

#include "image/progress.h"
#include "image/reader.h"

/* Called from several threads at once, in any order. */
typedef bool HaliteScanFn(void *opaque, uint32_t slot, uint32_t page,
                          const uint8_t *content, GError **error);

/*
 * Pass each stored page to @page_cb, which may be NULL, and return the index,
 * which lists the duplicates.  @reader must be at the first locality block.
 */
HaliteIndex *halite_scan_blocking(HaliteReader *reader, HaliteScanFn *page_cb,
                                  void *opaque, HaliteProgress *progress,
                                  GError **error);

#endif
