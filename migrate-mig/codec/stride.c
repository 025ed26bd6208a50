/*
 * Delta-encode the fields that increase linearly in an array of structures
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/stride.h"

static constexpr unsigned STRIDE_MAX = 32;
/* The stride is estimated from a sample in the middle of the page. */
static constexpr size_t SAMPLE_WORD_COUNT = 64;
static constexpr unsigned LINEAR_COUNT_MIN = 3; /* in the sample */
/* A column qualifies if at least 1 in this many of its words is linear. */
static constexpr unsigned LINEAR_RATIO_DIVISOR = 6;

/*
 * Return true if word @i increases by the same nonzero delta as the word
 * @word_count before it.
 */
static inline bool is_linear(const uint8_t *page, size_t i, size_t word_count)
{
    uint64_t delta =
        hmig_get_word(page, i) - hmig_get_word(page, i - word_count);
    uint64_t previous_delta = hmig_get_word(page, i - word_count) -
                              hmig_get_word(page, i - 2 * word_count);

    return ((delta ^ previous_delta) | !delta) == 0;
}

HmigStride hmig_stride_find(const uint8_t *page)
{
    HmigStride stride = { 0 };
    unsigned best_score = LINEAR_COUNT_MIN - 1;

    for (unsigned word_count = 1; word_count <= STRIDE_MAX; word_count++) {
        unsigned linear_count = 0;

        for (size_t i = HMIG_PAGE_WORDS / 2;
             i < HMIG_PAGE_WORDS / 2 + SAMPLE_WORD_COUNT; i++) {
            linear_count += is_linear(page, i, word_count);
        }
        /* Require a margin: multiples of the true stride score as well. */
        if (linear_count > best_score) {
            best_score = linear_count + linear_count / 4;
            stride.word_count = word_count;
        }
    }
    for (unsigned column = 0; column < stride.word_count; column++) {
        unsigned linear_count = 0;

        for (size_t i = 2 * stride.word_count + column; i < HMIG_PAGE_WORDS;
             i += stride.word_count) {
            linear_count += is_linear(page, i, stride.word_count);
        }
        stride.column_mask |= (uint32_t)(linear_count * LINEAR_RATIO_DIVISOR *
                                             stride.word_count >=
                                         HMIG_PAGE_WORDS)
                              << column;
    }
    return stride;
}

void hmig_stride_encode(HmigBatch *batch, const uint8_t *page,
                        HmigStride stride)
{
    uint8_t *literals = hmig_buffer_extend(
        &batch->sections[HMIG_SECTION_LITERALS], GUESTMEM_PAGE_SIZE);

    memcpy(literals, page, GUESTMEM_PAGE_SIZE);
    for (uint32_t remaining_mask = stride.column_mask; remaining_mask;
         remaining_mask &= remaining_mask - 1) {
        for (size_t i = stride.word_count + __builtin_ctz(remaining_mask);
             i < HMIG_PAGE_WORDS; i += stride.word_count) {
            hmig_set_word(literals, i,
                          hmig_get_word(page, i) -
                              hmig_get_word(page, i - stride.word_count));
        }
    }
    hmig_put_varint(&batch->sections[HMIG_SECTION_MASKS], stride.word_count);
    hmig_put_varint(&batch->sections[HMIG_SECTION_MASKS], stride.column_mask);
}

bool hmig_stride_decode(HmigReader *sections, uint8_t *page)
{
    uint64_t stride = hmig_get_varint(&sections[HMIG_SECTION_MASKS]);
    uint64_t column_mask = hmig_get_varint(&sections[HMIG_SECTION_MASKS]);
    const uint8_t *bytes =
        hmig_get_bytes(&sections[HMIG_SECTION_LITERALS], GUESTMEM_PAGE_SIZE);

    if (!bytes || stride > STRIDE_MAX || column_mask >> stride) {
        return false;
    }
    memcpy(page, bytes, GUESTMEM_PAGE_SIZE);
    for (; column_mask; column_mask &= column_mask - 1) {
        for (size_t i = stride + __builtin_ctzll(column_mask);
             i < HMIG_PAGE_WORDS; i += stride) {
            hmig_set_word(page, i,
                          hmig_get_word(page, i) +
                              hmig_get_word(page, i - stride));
        }
    }
    return true;
}
