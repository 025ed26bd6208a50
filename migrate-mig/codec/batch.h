/*
 * A batch of encoded pages, in separately compressed sections
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_BATCH_H
#define MIGRATE_MIG_CODEC_BATCH_H

#include "migrate-mig/codec/compressor.h"
#include "migrate-mig/references/reference.h"

/* For statistics only. */
typedef enum HmigPageKind {
    HMIG_PAGE_KIND_ZERO,
    HMIG_PAGE_KIND_FREE,
    HMIG_PAGE_KIND_DUPLICATE,
    HMIG_PAGE_KIND_BASE_DISK,
    HMIG_PAGE_KIND_WRITABLE_DISK,
    HMIG_PAGE_KIND_IMAGE,
    HMIG_PAGE_KIND_DELTA,
    HMIG_PAGE_KIND_SIMILAR,
    HMIG_PAGE_KIND_PLAIN,
    HMIG_PAGE_KIND_COUNT,
} HmigPageKind;

/* The bases of the next delta-encoded values in a batch */
typedef struct HmigCursor {
    uint64_t page, position, sectors[HMIG_LAYER_COUNT];
} HmigCursor;

typedef struct HmigBatch {
    HmigBuffer sections[HMIG_SECTION_COUNT]; /* in one allocation */
    GArray *references; /* HmigReference, with the content in the history */
    HmigCursor cursor;
    uint64_t first_slot;
    bool wraps; /* it starts a new cycle of the history ring */
    uint64_t content_checksum;

    size_t size; /* of all sections, at the last hmig_batch_account_page() */
    uint32_t accounted_sizes[HMIG_SECTION_COUNT];
    uint32_t sizes_by_kind[HMIG_SECTION_COUNT][HMIG_PAGE_KIND_COUNT];
    uint32_t page_counts[HMIG_PAGE_KIND_COUNT];
    double compressed_sizes[HMIG_PAGE_KIND_COUNT]; /* set by compression */
} HmigBatch;

/*
 * For a batch that uses at most @slot_count slots, return the maximum total
 * size of its sections, the maximum size of its frame, and the memory that it
 * allocates.
 */
size_t hmig_batch_get_max_size(uint32_t slot_count);
size_t hmig_batch_get_max_frame_size(uint32_t slot_count);
size_t hmig_batch_get_memory_size(uint32_t slot_count);

HmigBatch *hmig_batch_new(uint32_t slot_count);
void hmig_batch_free(HmigBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HmigBatch, hmig_batch_free)

/* Empty @batch.  Its slots will start at @first_slot. */
void hmig_batch_reset(HmigBatch *batch, uint64_t first_slot);

/*
 * Count one page of @kind, and attribute to it the bytes that were appended
 * since the previous call.
 */
void hmig_batch_account_page(HmigBatch *batch, HmigPageKind kind);

/* Return the buffer capacity that hmig_batch_compress() needs. */
size_t hmig_batch_get_frame_size(const HmigBatch *batch);

/*
 * Compress @batch into the empty @frame, which the caller then finalizes.  If
 * @is_cancelled becomes true, return early with invalid data in @frame.
 */
void hmig_batch_compress(HmigBatch *batch, HmigBuffer *frame,
                         HmigCompressor *compressor, int level,
                         const _Atomic bool *is_cancelled);

/* Fill the empty @batch from @payload, which starts after the frame's type. */
[[nodiscard]] bool hmig_batch_decompress(HmigBatch *batch,
                                         HmigCompressor *compressor,
                                         HmigReader payload, GError **error);

#endif
