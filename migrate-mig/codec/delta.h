/*
 * Encode a page as the XOR of the words that differ from a base page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_DELTA_H
#define MIGRATE_MIG_CODEC_DELTA_H

#include "migrate-mig/codec/batch.h"

/* Count the nonzero words that are equal in the @size bytes at @a and @b. */
unsigned hmig_count_equal_words(const uint8_t *a, const uint8_t *b,
                                size_t size);

/* Return true if @page is much smaller as a delta against @base than alone. */
bool hmig_delta_is_profitable(const uint8_t *page, const uint8_t *base);

void hmig_delta_encode(HmigBatch *batch, const uint8_t *page,
                       const uint8_t *base);

/* @sections has one reader per section.  Return false if one is overrun. */
[[nodiscard]] bool hmig_delta_decode(HmigReader *sections, uint8_t *page,
                                     const uint8_t *base);

#endif
