/*
 * Choose the smallest encoding for each page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_ENCODER_H
#define MIGRATE_MIG_CODEC_ENCODER_H

#include "migrate-mig/codec/batch.h"
#include "migrate-mig/guest.h"
#include "migrate-mig/references/catalog.h"

typedef enum HmigTechnique {
    HMIG_USE_REFERENCES = 1,
    HMIG_USE_PREFILL = 2,
    HMIG_USE_HISTORY = 4, /* duplicates */
    HMIG_USE_MATCHES = 8,
    HMIG_USE_DELTA = 16,
    HMIG_USE_STRIDES = 32,
} HmigTechnique;

/* Not thread-safe. */
typedef struct HmigEncoder HmigEncoder;

/* Other threads may add to @catalog, which must outlive the encoder. */
HmigEncoder *hmig_encoder_new(const HmigGuest *guest,
                              const HmigCatalog *catalog, uint32_t slot_count,
                              GError **error);
void hmig_encoder_free(HmigEncoder *encoder);

/*
 * Batches must be sent in the order in which they are begun.  With @wrap_early,
 * the history overwrites old slots before it has used its whole ring, which
 * avoids page faults.
 */
void hmig_encoder_begin_batch(HmigEncoder *encoder, HmigBatch *batch,
                              bool wrap_early);

/*
 * Return true if one more batch cannot overwrite the slots that
 * hmig_batch_compress() reads for @batch.
 */
bool hmig_encoder_preserves_slots(const HmigEncoder *encoder,
                                  const HmigBatch *batch);

/* Return true if @batch has capacity for another chunk. */
bool hmig_encoder_chunk_fits(const HmigEncoder *encoder,
                             const HmigBatch *batch);

/*
 * Read and encode at most HMIG_CHUNK_PAGES pages, which the guest may write
 * concurrently.  @techniques is a mask of HmigTechnique.
 */
void hmig_encoder_encode_chunk(HmigEncoder *encoder, HmigBatch *batch,
                               const uint32_t *pages, size_t page_count,
                               unsigned techniques);

/*
 * Stop using the slot that the destination has rejected, and restrict the
 * page's use of references.
 */
void hmig_encoder_apply_rejection(HmigEncoder *encoder,
                                  const HmigRejection *rejection);

#endif
