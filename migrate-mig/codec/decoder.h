/*
 * Decode batches into guest RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_DECODER_H
#define MIGRATE_MIG_CODEC_DECODER_H

#include "migrate-mig/codec/batch.h"
#include "migrate-mig/guest.h"

/* Not thread-safe.  All content of a batch is untrusted. */
typedef struct HmigDecoder HmigDecoder;

HmigDecoder *hmig_decoder_new(const HmigGuest *guest, const HmigHello *hello,
                              GError **error);
void hmig_decoder_free(HmigDecoder *decoder);

/*
 * Write the batch's pages to guest RAM.  Append to @rejections a HmigRejection
 * for each page or slot that cannot be reconstructed.
 */
[[nodiscard]] bool hmig_decoder_decode_batch(HmigDecoder *decoder,
                                             HmigReader payload,
                                             GArray *rejections,
                                             GError **error);

/*
 * Return the size that the pages written so far would have in a stock stream.
 */
uint64_t hmig_decoder_get_stock_bytes(const HmigDecoder *decoder);

/* Return a page that was rejected and has not been resent, or HMIG_NO_INDEX. */
uint32_t hmig_decoder_find_missing_page(const HmigDecoder *decoder);

#endif
