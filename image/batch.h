/*
 * A batch of pages, which one thread deduplicates and compresses
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_BATCH_H
#define IMAGE_BATCH_H

#include "image/block.h"
#include "image/dedup.h"
#include "image/machine-state.h"
#include "image/output.h"

#define HALITE_BATCH_PAGES 128

typedef struct HaliteBatch {
    /* Input.  The pages of a memory block are adjacent, and ascend. */
    uint64_t sequence; /* see halite_dedup_find_blocking() */
    HaliteTier tier;
    unsigned page_count;
    HaliteDedupQuery pages[HALITE_BATCH_PAGES];

    /* Output: the pages that are their own originals */
    unsigned memory_block_count;
    HaliteMemoryBlock memory_blocks[HALITE_BATCH_PAGES];

    /*
     * On AMD CPUs memcpy() is 20 times slower if the destination is 1 to 31
     * bytes after the source, modulo the page size.
     */
    alignas(GUESTMEM_PAGE_SIZE)
        uint8_t content[HALITE_MEMORY_BLOCK_SIZE]; /* the compressor's input */
    uint8_t compressed[HALITE_BATCH_PAGES * GUESTMEM_PAGE_SIZE];
} HaliteBatch;

/* The state of one compressing thread */
typedef struct HaliteBatchEncoder HaliteBatchEncoder;

/* Borrows its arguments.  @output is what HALITE_CODEC_ID_AUTO observes. */
HaliteBatchEncoder *halite_batch_encoder_new(const HaliteMachineState *machine,
                                             const HaliteSink *sink,
                                             HaliteDedup *dedup,
                                             const HaliteOutput *output);
void halite_batch_encoder_free(HaliteBatchEncoder *encoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteBatchEncoder, halite_batch_encoder_free)

void halite_batch_encode_blocking(HaliteBatchEncoder *encoder,
                                  HaliteBatch *batch);

#endif
