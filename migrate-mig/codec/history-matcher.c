/*
 * The encoder's history, indexed by page hash, fingerprint and guest page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/history-matcher.h"

/* The sizes of the hash tables; hmig_history_count_slots() allows for them. */
static constexpr uint64_t PAGE_HASHES_PER_SLOT = 4;
static constexpr uint64_t FINGERPRINTS_PER_SLOT = 48;

bool hmig_history_matcher_init(HmigHistoryMatcher *matcher, uint32_t page_count,
                               uint32_t slot_count, GError **error)
{
    matcher->previous_tags = g_new0(uint32_t, page_count);
    return hmig_history_init(&matcher->history, slot_count, error) &&
           hmig_hash_table_init(&matcher->page_hashes,
                                PAGE_HASHES_PER_SLOT * slot_count, error) &&
           hmig_hash_table_init(&matcher->fingerprints,
                                FINGERPRINTS_PER_SLOT * slot_count, error);
}

void hmig_history_matcher_clear(HmigHistoryMatcher *matcher)
{
    hmig_hash_table_clear(&matcher->fingerprints);
    hmig_hash_table_clear(&matcher->page_hashes);
    hmig_history_clear(&matcher->history);
    g_free(matcher->previous_tags);
}
