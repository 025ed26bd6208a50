/*
 * Find blocks in the reference sources that equal or resemble a page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/reference-matcher.h"

#include <string.h>

#include "migrate-mig/codec/delta.h"
#include "migrate-mig/trace-hooks.h"

static constexpr unsigned PREFILL_EQUAL_WORDS_MIN = 24;

/* A layer with fewer rejections than this is always used. */
static constexpr uint64_t LAYER_REJECTIONS_MIN = 1024;

void hmig_reference_matcher_init(HmigReferenceMatcher *matcher,
                                 const HmigGuest *guest,
                                 const HmigCatalog *catalog)
{
    *matcher = (HmigReferenceMatcher){
        .guest = guest,
        .catalog = catalog,
        .policies = g_new0(uint8_t, guest->page_count),
    };
}

void hmig_reference_matcher_clear(HmigReferenceMatcher *matcher)
{
    g_free(matcher->policies);
}

static bool is_layer_usable(const HmigReferenceMatcher *matcher,
                            uint8_t layer_id)
{
    return matcher->layers[layer_id].rejected_count <
           MAX(LAYER_REJECTIONS_MIN, matcher->layers[layer_id].sent_count / 2);
}

void hmig_reference_matcher_apply_rejection(HmigReferenceMatcher *matcher,
                                            const HmigRejection *rejection)
{
    uint8_t layer_id = rejection->layer_id;

    if (layer_id < HMIG_LAYER_COUNT) {
        bool was_usable = is_layer_usable(matcher, layer_id);

        matcher->layers[layer_id].rejected_count++;
        if (was_usable && !is_layer_usable(matcher, layer_id)) {
            trace_halite_mig_encoder_disable_layer(
                layer_id, matcher->layers[layer_id].sent_count,
                matcher->layers[layer_id].rejected_count);
        }
    }
    if (rejection->page != HMIG_NO_INDEX &&
        matcher->policies[rejection->page] < HMIG_REFERENCE_POLICY_NONE) {
        matcher->policies[rejection->page]++;
    }
}

void hmig_reference_matcher_find_equal(const HmigReferenceMatcher *matcher,
                                       HmigChunkPage *page)
{
    page->has_reference =
        matcher->policies[page->number] != HMIG_REFERENCE_POLICY_NONE &&
        hmig_catalog_find_page(matcher->catalog, page->hash, &page->location) &&
        is_layer_usable(matcher, page->location.layer_id);
}

static void add_prefill(const HmigReferenceMatcher *matcher,
                        HmigChunkPage *page, HmigLocation location,
                        int fingerprint_offset)
{
    bool is_duplicate =
        page->prefill_count &&
        page->prefills[0].location.layer_id == location.layer_id &&
        page->prefills[0].location.sector == location.sector;

    if (!is_duplicate && page->prefill_count < HMIG_PREFILLS_PER_PAGE &&
        is_layer_usable(matcher, location.layer_id)) {
        page->prefills[page->prefill_count++] =
            (HmigPrefill){ location, fingerprint_offset };
    }
}

void hmig_reference_matcher_find_prefills(
    const HmigReferenceMatcher *matcher,
    const HmigHistoryMatcher *history_matcher, HmigChunkPage *page)
{
    HmigFingerprints fingerprints;
    HmigLocation location;

    if (matcher->policies[page->number] != HMIG_REFERENCE_POLICY_ANY ||
        hmig_history_matcher_find_previous(history_matcher, page->number) ||
        hmig_hash_table_get(&history_matcher->page_hashes, page->hash) !=
            HMIG_HASH_TABLE_MISS) {
        return;
    }
    /* The first candidate is the same guest page in the first image. */
    if (matcher->guest->image_mask) {
        location.layer_id =
            HMIG_LAYER_ID(__builtin_ctz(matcher->guest->image_mask), false);
        location.sector = page->number * HMIG_PAGE_SECTORS;
        add_prefill(matcher, page, location, -1);
    }
    hmig_fingerprints_find(&fingerprints, page->content, HMIG_SPACING_SPARSE);
    for (unsigned i = 0; i < fingerprints.count; i++) {
        hmig_hash_table_prefetch(&matcher->catalog->similarity_index,
                                 fingerprints.hashes[i]);
        hmig_hash_table_prefetch(&history_matcher->fingerprints,
                                 fingerprints.hashes[i]);
    }
    for (unsigned i = 0; i < fingerprints.count; i++) {
        uint64_t hash = fingerprints.hashes[i];

        if (hmig_catalog_find_similar(matcher->catalog, hash, &location) &&
            !hmig_history_matcher_find_similar(history_matcher, hash)) {
            add_prefill(matcher, page, location, fingerprints.offsets[i]);
        }
    }
}

void hmig_reference_matcher_read_prefills(const HmigReferenceMatcher *matcher,
                                          HmigChunkPage *pages,
                                          size_t page_count, uint8_t *buffer)
{
    HmigReference references[HMIG_CHUNK_PAGES * HMIG_PREFILLS_PER_PAGE];
    size_t count = 0;

    for (size_t i = 0; i < page_count; i++) {
        for (unsigned j = 0; j < pages[i].prefill_count; j++, count++) {
            HmigLocation location = pages[i].prefills[j].location;

            references[count] = (HmigReference){
                .sector = location.sector,
                .content = buffer + count * GUESTMEM_PAGE_SIZE,
                .index = i * HMIG_PREFILLS_PER_PAGE + j,
                .layer_id = location.layer_id,
            };
        }
    }
    if (!count) {
        return;
    }
    hmig_references_sort(references, count);
    matcher->guest->read_references(matcher->guest->opaque, references, count);
    for (size_t i = 0; i < count; i++) {
        const HmigReference *reference = &references[i];
        HmigChunkPage *page = &pages[reference->index / HMIG_PREFILLS_PER_PAGE];

        page->prefills[reference->index % HMIG_PREFILLS_PER_PAGE].content =
            reference->is_read ? reference->content : nullptr;
    }
}

bool hmig_prefill_is_similar(const HmigPrefill *prefill,
                             const HmigChunkPage *page)
{
    int offset = prefill->fingerprint_offset;
    ptrdiff_t shift = 0;

    if (!prefill->content) {
        return false;
    }
    if (offset >= 0) {
        const uint8_t *match =
            memmem(prefill->content, GUESTMEM_PAGE_SIZE, page->content + offset,
                   HMIG_FINGERPRINT_SIZE);

        if (!match) {
            return false;
        }
        shift = match - prefill->content - offset;
    }
    return hmig_count_equal_words(
               page->content + MAX(-shift, 0), prefill->content + MAX(shift, 0),
               GUESTMEM_PAGE_SIZE - ABS(shift)) >= PREFILL_EQUAL_WORDS_MIN;
}
