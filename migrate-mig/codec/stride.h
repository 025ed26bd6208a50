/*
 * Delta-encode the fields that increase linearly in an array of structures
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_STRIDE_H
#define MIGRATE_MIG_CODEC_STRIDE_H

#include "migrate-mig/codec/batch.h"

typedef struct HmigStride {
    unsigned word_count;  /* in one structure */
    uint32_t column_mask; /* bit n is set if word n is delta-encoded */
} HmigStride;

/* The result's @column_mask is 0 if @page has no such fields. */
HmigStride hmig_stride_find(const uint8_t *page);

void hmig_stride_encode(HmigBatch *batch, const uint8_t *page,
                        HmigStride stride);

/* Return false if the sections are damaged. */
[[nodiscard]] bool hmig_stride_decode(HmigReader *sections, uint8_t *page);

#endif
