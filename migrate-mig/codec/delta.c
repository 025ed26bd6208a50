/*
 * Encode a page as the XOR of the words that differ from a base page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/delta.h"

#include <string.h>

static constexpr size_t WORD_SIZE = sizeof(uint64_t);
/* A line is eight words, and has one byte of mask. */
static constexpr size_t LINE_COUNT = 64;

unsigned hmig_count_equal_words(const uint8_t *a, const uint8_t *b, size_t size)
{
    unsigned equal_count = 0;

    for (size_t i = 0; i < size / WORD_SIZE; i++) {
        equal_count +=
            hmig_get_word(a, i) == hmig_get_word(b, i) && hmig_get_word(a, i);
    }
    return equal_count;
}

bool hmig_delta_is_profitable(const uint8_t *page, const uint8_t *base)
{
    unsigned changed_count = 0, nonzero_count = 0;

    for (size_t i = 0; i < HMIG_PAGE_WORDS; i++) {
        changed_count += hmig_get_word(page, i) != hmig_get_word(base, i);
        nonzero_count += hmig_get_word(page, i) != 0;
    }
    return 3 * changed_count <= 2 * nonzero_count;
}

void hmig_delta_encode(HmigBatch *batch, const uint8_t *page,
                       const uint8_t *base)
{
    HmigBuffer *section = &batch->sections[HMIG_SECTION_WORDS];
    uint8_t *words = hmig_buffer_extend(section, GUESTMEM_PAGE_SIZE);
    uint64_t line_mask = 0;
    uint8_t masks[LINE_COUNT];
    size_t mask_count = 0, word_count = 0;

    for (size_t line = 0; line < LINE_COUNT; line++) {
        unsigned mask = 0;

        for (size_t i = line * 8; i < line * 8 + 8; i++) {
            uint64_t difference =
                hmig_get_word(page, i) ^ hmig_get_word(base, i);

            hmig_set_word(words, word_count, difference);
            word_count += difference != 0;
            mask |= (difference != 0) << i % 8;
        }
        masks[mask_count] = mask;
        mask_count += mask != 0;
        line_mask |= (uint64_t)(mask != 0) << line;
    }
    hmig_put_bytes(&batch->sections[HMIG_SECTION_MASKS], &line_mask,
                   sizeof(line_mask));
    hmig_put_bytes(&batch->sections[HMIG_SECTION_MASKS], masks, mask_count);
    section->len -= GUESTMEM_PAGE_SIZE - word_count * WORD_SIZE;
}

bool hmig_delta_decode(HmigReader *sections, uint8_t *page, const uint8_t *base)
{
    const uint8_t *header =
        hmig_get_bytes(&sections[HMIG_SECTION_MASKS], WORD_SIZE);

    memcpy(page, base, GUESTMEM_PAGE_SIZE);
    for (uint64_t line_mask = header ? hmig_get_word(header, 0) : 0; line_mask;
         line_mask &= line_mask - 1) {
        const uint8_t *masks = hmig_get_bytes(&sections[HMIG_SECTION_MASKS], 1);

        if (!masks) {
            return false;
        }
        for (unsigned mask = *masks; mask; mask &= mask - 1) {
            size_t i = __builtin_ctzll(line_mask) * 8 + __builtin_ctz(mask);
            const uint8_t *difference =
                hmig_get_bytes(&sections[HMIG_SECTION_WORDS], WORD_SIZE);

            if (!difference) {
                return false;
            }
            hmig_set_word(
                page, i, hmig_get_word(base, i) ^ hmig_get_word(difference, 0));
        }
    }
    return header;
}
