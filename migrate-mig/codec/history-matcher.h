/*
 * The encoder's history, indexed by page hash, fingerprint and guest page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_HISTORY_MATCHER_H
#define MIGRATE_MIG_CODEC_HISTORY_MATCHER_H

#include <string.h>

#include "migrate-mig/codec/history.h"
#include "migrate-mig/hash-table.h"

/* Not thread-safe. */
typedef struct HmigHistoryMatcher {
    HmigHistory history;
    HmigHashTable page_hashes;  /* page hash -> slot tag */
    HmigHashTable fingerprints; /* dense fingerprint -> position */
    uint32_t *previous_tags;    /* guest page -> slot tag of its last version */
} HmigHistoryMatcher;

/* @matcher must be zeroed, and must be cleared even if this fails. */
[[nodiscard]] bool hmig_history_matcher_init(HmigHistoryMatcher *matcher,
                                             uint32_t page_count,
                                             uint32_t slot_count,
                                             GError **error);
void hmig_history_matcher_clear(HmigHistoryMatcher *matcher);

/* Return a valid slot that equals @content, whose hash is @hash, or 0. */
static inline uint64_t
hmig_history_matcher_find_duplicate(const HmigHistoryMatcher *matcher,
                                    const uint8_t *content, uint64_t hash)
{
    const HmigHistory *history = &matcher->history;
    uint64_t slot = hmig_history_find_by_tag(
        history, hmig_hash_table_get(&matcher->page_hashes, hash));

    return slot && !memcmp(hmig_history_get_page(history, slot), content,
                           GUESTMEM_PAGE_SIZE)
               ? slot
               : 0;
}

/* Return the valid slot with the most recently sent version of @page, or 0. */
static inline uint64_t
hmig_history_matcher_find_previous(const HmigHistoryMatcher *matcher,
                                   uint32_t page)
{
    return hmig_history_find_by_tag(&matcher->history,
                                    matcher->previous_tags[page]);
}

/* Return a valid slot that probably contains the fingerprint @hash, or 0. */
static inline uint64_t
hmig_history_matcher_find_similar(const HmigHistoryMatcher *matcher,
                                  uint64_t hash)
{
    uint64_t position = hmig_hash_table_get(&matcher->fingerprints, hash);

    return hmig_history_find_by_tag(&matcher->history,
                                    position / GUESTMEM_PAGE_SIZE);
}

/*
 * Copy @content to the next slot, which cannot be found until it is committed.
 */
static inline uint8_t *
hmig_history_matcher_stage_slot(HmigHistoryMatcher *matcher,
                                const uint8_t *content)
{
    HmigHistory *history = &matcher->history;

    hmig_history_set_invalid(history, history->next_slot, false);
    return memcpy(hmig_history_get_page(history, history->next_slot), content,
                  GUESTMEM_PAGE_SIZE);
}

/* Add the staged slot, whose page hash is @hash, to the history; return it. */
static inline uint64_t
hmig_history_matcher_commit_slot(HmigHistoryMatcher *matcher, uint64_t hash)
{
    hmig_hash_table_put(&matcher->page_hashes, hash,
                        matcher->history.next_slot & HMIG_SLOT_TAG_MASK);
    return matcher->history.next_slot++;
}

#endif
