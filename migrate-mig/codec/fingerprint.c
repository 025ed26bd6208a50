/*
 * Content-defined fingerprints within a page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/fingerprint.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef uint16_t U16Vector __attribute__((vector_size(16)));

static constexpr size_t SEARCH_SIZE =
    GUESTMEM_PAGE_SIZE - 2 * sizeof(U16Vector);
static_assert(SEARCH_SIZE + HMIG_FINGERPRINT_SIZE <= GUESTMEM_PAGE_SIZE);

/*
 * Hash the 4 bytes at each even offset, and return all ones for each offset
 * where a fingerprint starts.
 */
static inline U16Vector select_offsets(const uint8_t *bytes, uint16_t threshold)
{
    U16Vector low, high;

    memcpy(&low, bytes, sizeof(low));
    memcpy(&high, bytes + 2, sizeof(high));
    /* Adding 0x8000 keeps runs of 0x00 and of 0xff from being selected. */
    return (U16Vector)(low * 0x9e37 + high * 0x6a09 + 0x8000 < threshold);
}

void hmig_fingerprints_find(HmigFingerprints *fingerprints, const uint8_t *page,
                            HmigSpacing spacing)
{
    uint16_t threshold = 0x10000 / spacing;
    uint8_t selected[SEARCH_SIZE];
    const uint8_t *next;
    unsigned count = 0;

    for (size_t offset = 0; offset < SEARCH_SIZE; offset += sizeof(U16Vector)) {
        U16Vector interleaved =
            (select_offsets(page + offset, threshold) & 0x00ff) |
            (select_offsets(page + offset + 1, threshold) & 0xff00);

        memcpy(selected + offset, &interleaved, sizeof(interleaved));
    }
    for (size_t offset = 0;
         offset < SEARCH_SIZE &&
         (next = memchr(selected + offset, 0xff, SEARCH_SIZE - offset));
         offset += HMIG_FINGERPRINT_GAP_MIN) {
        offset = next - selected;
        fingerprints->offsets[count] = offset;
        fingerprints->hashes[count++] =
            XXH3_64bits(page + offset, HMIG_FINGERPRINT_SIZE);
    }
    fingerprints->count = count;
}
