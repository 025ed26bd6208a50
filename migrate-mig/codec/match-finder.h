/*
 * Encode a page as literal runs and matches in the history, as in LZ77
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_MATCH_FINDER_H
#define MIGRATE_MIG_CODEC_MATCH_FINDER_H

#include "migrate-mig/codec/batch.h"
#include "migrate-mig/codec/fingerprint.h"
#include "migrate-mig/codec/history.h"
#include "migrate-mig/hash-table.h"

/*
 * In these functions, @page is the content of the history's next slot, and
 * @table maps a fingerprint to its most recent position in the history.
 */

/* Add the fingerprints of @page to @table, so that later pages can match it. */
void hmig_matches_index_page(HmigHashTable *table, const HmigHistory *history,
                             const uint8_t *page);

typedef struct HmigMatch {
    size_t start, end; /* in the page */
    uint64_t position; /* slot * GUESTMEM_PAGE_SIZE + offset */
} HmigMatch;

typedef struct HmigMatches {
    size_t count, total_size;
    HmigMatch list[GUESTMEM_PAGE_SIZE / HMIG_FINGERPRINT_GAP_MIN];
} HmigMatches;

/* Find the @matches for @page, and index it like hmig_matches_index_page(). */
void hmig_matches_find(HmigMatches *matches, const HmigBatch *batch,
                       HmigHashTable *table, const HmigHistory *history,
                       const uint8_t *page);

void hmig_matches_encode(HmigBatch *batch, const uint8_t *page,
                         const HmigMatches *matches);

/*
 * Return false if @sections are damaged.  Set @is_invalid if a match uses an
 * invalid slot.
 */
[[nodiscard]] bool hmig_matches_decode(HmigReader *sections, HmigCursor *cursor,
                                       const HmigHistory *history,
                                       uint8_t *page, bool *is_invalid);

#endif
