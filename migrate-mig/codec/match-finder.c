/*
 * Encode a page as literal runs and matches in the history, as in LZ77
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/match-finder.h"

#include <string.h>

/*
 * Shorter matches cost more than leaving the bytes to the compressor.  A near
 * match is in the same batch, less than NEAR_DISTANCE_MAX slots back.
 */
static constexpr size_t FAR_MATCH_SIZE_MIN = 48;
static constexpr size_t NEAR_MATCH_SIZE_MIN = 512;
static constexpr uint64_t NEAR_DISTANCE_MAX = 256;

/* Index @page, and store each fingerprint's previous entry in @positions. */
static void index_fingerprints(HmigHashTable *table, const HmigHistory *history,
                               const uint8_t *page,
                               HmigFingerprints *fingerprints,
                               uint64_t *positions)
{
    hmig_fingerprints_find(fingerprints, page, HMIG_SPACING_DENSE);
    for (unsigned i = 0; i < fingerprints->count; i++) {
        hmig_hash_table_prefetch(table, fingerprints->hashes[i]);
    }
    for (unsigned i = 0; i < fingerprints->count; i++) {
        positions[i] = hmig_hash_table_put(
            table, fingerprints->hashes[i],
            history->next_slot * GUESTMEM_PAGE_SIZE + fingerprints->offsets[i]);
    }
}

void hmig_matches_index_page(HmigHashTable *table, const HmigHistory *history,
                             const uint8_t *page)
{
    uint64_t positions[GUESTMEM_PAGE_SIZE / HMIG_FINGERPRINT_GAP_MIN];
    HmigFingerprints fingerprints;

    index_fingerprints(table, history, page, &fingerprints, positions);
}

static size_t count_equal_forward(const uint8_t *a, const uint8_t *b,
                                  size_t max_size)
{
    size_t size = 0;

    while (size + 8 <= max_size && !memcmp(a + size, b + size, 8)) {
        size += 8;
    }
    while (size < max_size && a[size] == b[size]) {
        size++;
    }
    return size;
}

static size_t count_equal_backward(const uint8_t *a, const uint8_t *b,
                                   size_t max_size)
{
    size_t size = 0;

    while (size + 8 <= max_size && !memcmp(a - size - 8, b - size - 8, 8)) {
        size += 8;
    }
    while (size < max_size && *(a - size - 1) == *(b - size - 1)) {
        size++;
    }
    return size;
}

/*
 * Extend the match between @page_offset in @page and @position in the history
 * in both directions, but not into the first @encoded_size bytes of @page.
 */
static HmigMatch extend_match(const HmigHistory *history, const uint8_t *page,
                              size_t encoded_size, size_t page_offset,
                              uint64_t position)
{
    size_t offset = position % GUESTMEM_PAGE_SIZE;
    const uint8_t *source =
        hmig_history_get_page(history, position / GUESTMEM_PAGE_SIZE) + offset;
    size_t backward_size = count_equal_backward(
        page + page_offset, source, MIN(page_offset - encoded_size, offset));

    return (HmigMatch){
        page_offset - backward_size,
        page_offset +
            count_equal_forward(page + page_offset, source,
                                GUESTMEM_PAGE_SIZE - MAX(page_offset, offset)),
        position - backward_size,
    };
}

void hmig_matches_find(HmigMatches *matches, const HmigBatch *batch,
                       HmigHashTable *table, const HmigHistory *history,
                       const uint8_t *page)
{
    uint64_t positions[GUESTMEM_PAGE_SIZE / HMIG_FINGERPRINT_GAP_MIN];
    HmigFingerprints fingerprints;
    size_t encoded_size = 0;

    matches->count = matches->total_size = 0;
    index_fingerprints(table, history, page, &fingerprints, positions);
    for (unsigned i = 0; i < fingerprints.count; i++) {
        uint64_t slot = hmig_history_find_by_tag(
            history, positions[i] / GUESTMEM_PAGE_SIZE);
        size_t offset = positions[i] % GUESTMEM_PAGE_SIZE;

        positions[i] = slot ? slot * GUESTMEM_PAGE_SIZE + offset : 0;
        if (slot) {
            __builtin_prefetch(hmig_history_get_page(history, slot) + offset);
        }
    }
    for (unsigned i = 0; i < fingerprints.count; i++) {
        uint64_t slot = positions[i] / GUESTMEM_PAGE_SIZE;
        bool is_near = slot >= batch->first_slot &&
                       history->next_slot - slot < NEAR_DISTANCE_MAX;
        HmigMatch match;

        if (!slot || fingerprints.offsets[i] < encoded_size) {
            continue;
        }
        match = extend_match(history, page, encoded_size,
                             fingerprints.offsets[i], positions[i]);
        if (match.end - match.start <
            (is_near ? NEAR_MATCH_SIZE_MIN : FAR_MATCH_SIZE_MIN)) {
            continue;
        }
        /* Match whole words, so that the literals keep their alignment. */
        match.end -= (match.end - match.start) % sizeof(uint64_t);
        matches->list[matches->count++] = match;
        matches->total_size += match.end - match.start;
        encoded_size = match.end;
    }
}

static void put_literals(HmigBatch *batch, const uint8_t *bytes, size_t size)
{
    hmig_put_varint(&batch->sections[HMIG_SECTION_LENGTHS], size);
    hmig_put_bytes(&batch->sections[HMIG_SECTION_LITERALS], bytes, size);
    batch->cursor.position += size;
}

void hmig_matches_encode(HmigBatch *batch, const uint8_t *page,
                         const HmigMatches *matches)
{
    size_t encoded_size = 0;

    for (const HmigMatch *match = matches->list;
         match < matches->list + matches->count; encoded_size = match++->end) {
        put_literals(batch, page + encoded_size, match->start - encoded_size);
        hmig_put_varint(&batch->sections[HMIG_SECTION_LENGTHS],
                        match->end - match->start);
        hmig_put_signed_varint(&batch->sections[HMIG_SECTION_POSITIONS],
                               match->position - batch->cursor.position);
        batch->cursor.position = match->position + match->end - match->start;
    }
    put_literals(batch, page + encoded_size, GUESTMEM_PAGE_SIZE - encoded_size);
}

bool hmig_matches_decode(HmigReader *sections, HmigCursor *cursor,
                         const HmigHistory *history, uint8_t *page,
                         bool *is_invalid)
{
    for (size_t encoded_size = 0;;) {
        uint64_t size = hmig_get_varint(&sections[HMIG_SECTION_LENGTHS]);
        const uint8_t *bytes =
            hmig_get_bytes(&sections[HMIG_SECTION_LITERALS], size);
        uint64_t slot, offset;

        if (!bytes || size > GUESTMEM_PAGE_SIZE - encoded_size) {
            return false;
        }
        memcpy(page + encoded_size, bytes, size);
        cursor->position += size;
        encoded_size += size;
        if (encoded_size == GUESTMEM_PAGE_SIZE) {
            return true;
        }

        size = hmig_get_varint(&sections[HMIG_SECTION_LENGTHS]);
        cursor->position +=
            hmig_get_signed_varint(&sections[HMIG_SECTION_POSITIONS]);
        slot = cursor->position / GUESTMEM_PAGE_SIZE;
        offset = cursor->position % GUESTMEM_PAGE_SIZE;
        if (!size || size > GUESTMEM_PAGE_SIZE - MAX(encoded_size, offset) ||
            !hmig_history_contains(history, slot)) {
            return false;
        }
        memcpy(page + encoded_size,
               hmig_history_get_page(history, slot) + offset, size);
        *is_invalid |= hmig_history_is_invalid(history, slot);
        cursor->position += size;
        encoded_size += size;
    }
}
