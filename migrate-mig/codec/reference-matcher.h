/*
 * Find blocks in the reference sources that equal or resemble a page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_REFERENCE_MATCHER_H
#define MIGRATE_MIG_CODEC_REFERENCE_MATCHER_H

#include "migrate-mig/codec/history-matcher.h"
#include "migrate-mig/references/catalog.h"

#define HMIG_PREFILLS_PER_PAGE 2

/* A block that may resemble a page, and so be worth adding to the history */
typedef struct HmigPrefill {
    HmigLocation location;
    int fingerprint_offset; /* in the page; -1 to compare without a shift */
    const uint8_t *content; /* NULL unless it was read successfully */
} HmigPrefill;

/* A page of the chunk that is being encoded */
typedef struct HmigChunkPage {
    uint32_t number;
    const uint8_t *content; /* its only read from guest RAM; NULL if zero */
    uint64_t hash;
    bool has_reference; /* the block at @location probably equals @content */
    HmigLocation location;
    unsigned prefill_count;
    HmigPrefill prefills[HMIG_PREFILLS_PER_PAGE];
} HmigChunkPage;

/* Each rejection of a page advances it to the next policy. */
typedef enum HmigReferencePolicy {
    HMIG_REFERENCE_POLICY_ANY,
    HMIG_REFERENCE_POLICY_UNGROUPED, /* only with a digest of its own */
    HMIG_REFERENCE_POLICY_NONE,
} HmigReferencePolicy;

/* Not thread-safe. */
typedef struct HmigReferenceMatcher {
    const HmigGuest *guest;
    const HmigCatalog *catalog;
    uint8_t *policies; /* a HmigReferencePolicy for each guest page */
    struct {
        uint64_t sent_count, rejected_count;
    } layers[HMIG_LAYER_COUNT];
} HmigReferenceMatcher;

/* @guest and @catalog must outlive @matcher. */
void hmig_reference_matcher_init(HmigReferenceMatcher *matcher,
                                 const HmigGuest *guest,
                                 const HmigCatalog *catalog);
void hmig_reference_matcher_clear(HmigReferenceMatcher *matcher);

/*
 * Look for a block that equals the nonzero @page, and set its @has_reference.
 */
void hmig_reference_matcher_find_equal(const HmigReferenceMatcher *matcher,
                                       HmigChunkPage *page);

/*
 * Choose prefills for the nonzero @page, unless it has been rejected or the
 * history already has a base for it.
 */
void hmig_reference_matcher_find_prefills(
    const HmigReferenceMatcher *matcher,
    const HmigHistoryMatcher *history_matcher, HmigChunkPage *page);

/*
 * Read the prefills of a chunk into @buffer, which has capacity for all.  They
 * form one request, because a disk can have a high latency.
 */
void hmig_reference_matcher_read_prefills(const HmigReferenceMatcher *matcher,
                                          HmigChunkPage *pages,
                                          size_t page_count, uint8_t *buffer);

/*
 * Return true if @prefill was read, and has enough words in common with @page.
 */
bool hmig_prefill_is_similar(const HmigPrefill *prefill,
                             const HmigChunkPage *page);

/* @rejection's page must be in guest RAM, or HMIG_NO_INDEX. */
void hmig_reference_matcher_apply_rejection(HmigReferenceMatcher *matcher,
                                            const HmigRejection *rejection);

#endif
