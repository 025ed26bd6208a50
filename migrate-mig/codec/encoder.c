/*
 * Choose the smallest encoding for each page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/encoder.h"

#include <string.h>

#include "guestmem/host-memory.h"
#include "migrate-mig/codec/delta.h"
#include "migrate-mig/codec/history-matcher.h"
#include "migrate-mig/codec/match-finder.h"
#include "migrate-mig/codec/reference-matcher.h"
#include "migrate-mig/codec/stride.h"
#include "migrate-mig/trace-hooks.h"

/* A cycle of the history has at least the slots of this many full batches. */
static constexpr uint64_t CYCLE_BATCHES_MIN = 6;

/* The maximum number of slots, and of ops, that one chunk adds */
static constexpr size_t CHUNK_SLOTS_MAX =
    HMIG_CHUNK_PAGES * (1 + HMIG_PREFILLS_PER_PAGE);
static constexpr size_t CHUNK_BUFFER_SIZE =
    CHUNK_SLOTS_MAX * GUESTMEM_PAGE_SIZE;
static_assert(CHUNK_SLOTS_MAX <= HMIG_SLOTS_MIN / 16);

struct HmigEncoder {
    HmigGuest guest;
    const HmigCatalog *catalog;
    HmigHistoryMatcher history_matcher;
    HmigReferenceMatcher reference_matcher;

    /* The current chunk */
    HmigBatch *batch;
    unsigned techniques;
    HmigHoleCache hole_cache;
    HmigChunkPage pages[HMIG_CHUNK_PAGES];
    uint8_t *chunk_buffer; /* HMIG_CHUNK_PAGES pages, and then the prefills */
};

HmigEncoder *hmig_encoder_new(const HmigGuest *guest,
                              const HmigCatalog *catalog, uint32_t slot_count,
                              GError **error)
{
    HmigEncoder *encoder = g_new0(HmigEncoder, 1);

    encoder->guest = *guest;
    encoder->catalog = catalog;
    hmig_reference_matcher_init(&encoder->reference_matcher, &encoder->guest,
                                catalog);
    encoder->chunk_buffer = hmig_hugepage_buffer_new(CHUNK_BUFFER_SIZE, error);
    if (!encoder->chunk_buffer ||
        !hmig_history_matcher_init(&encoder->history_matcher, guest->page_count,
                                   slot_count, error)) {
        g_clear_pointer(&encoder, hmig_encoder_free);
    }
    return encoder;
}

void hmig_encoder_free(HmigEncoder *encoder)
{
    hmig_history_matcher_clear(&encoder->history_matcher);
    hmig_hugepage_buffer_free(encoder->chunk_buffer, CHUNK_BUFFER_SIZE);
    hmig_reference_matcher_clear(&encoder->reference_matcher);
    g_free(encoder);
}

bool hmig_encoder_preserves_slots(const HmigEncoder *encoder,
                                  const HmigBatch *batch)
{
    const HmigHistory *history = &encoder->history_matcher.history;

    return history->next_slot - batch->first_slot <=
           (CYCLE_BATCHES_MIN - 1) * history->batch_slots;
}

void hmig_encoder_begin_batch(HmigEncoder *encoder, HmigBatch *batch,
                              bool wrap_early)
{
    HmigHistory *history = &encoder->history_matcher.history;
    uint64_t cycle_length = history->next_slot - history->cycle_start;

    hmig_batch_reset(batch, history->next_slot);
    batch->wraps = hmig_history_must_wrap(history) ||
                   (wrap_early &&
                    cycle_length >= CYCLE_BATCHES_MIN * history->batch_slots);
    if (batch->wraps) {
        trace_halite_mig_encoder_wrap(cycle_length, history->slot_count);
        hmig_history_wrap(history);
    }
}

bool hmig_encoder_chunk_fits(const HmigEncoder *encoder, const HmigBatch *batch)
{
    const HmigHistory *history = &encoder->history_matcher.history;

    return history->next_slot + CHUNK_SLOTS_MAX - batch->first_slot <=
               history->batch_slots &&
           batch->sections[HMIG_SECTION_OPS].len + CHUNK_SLOTS_MAX <=
               HMIG_BATCH_OPS;
}

void hmig_encoder_apply_rejection(HmigEncoder *encoder,
                                  const HmigRejection *rejection)
{
    HmigHistory *history = &encoder->history_matcher.history;
    uint64_t slot = hmig_history_find_by_tag(history, rejection->slot);

    if (slot) {
        hmig_history_set_invalid(history, slot, true);
    }
    hmig_reference_matcher_apply_rejection(&encoder->reference_matcher,
                                           rejection);
}

/* Copy guest page @number, which the guest may be writing, to the chunk. */
static void read_guest_page(HmigEncoder *encoder, size_t index, uint32_t number)
{
    const uint8_t *host =
        encoder->guest.get_host_address(encoder->guest.opaque, number);
    HmigChunkPage *page = &encoder->pages[index];

    *page = (HmigChunkPage){ number };
    if (!hmig_guest_is_hole(&encoder->guest, &encoder->hole_cache, number) &&
        !guestmem_page_is_zero(host)) {
        page->content =
            memcpy(encoder->chunk_buffer + index * GUESTMEM_PAGE_SIZE, host,
                   GUESTMEM_PAGE_SIZE);
        page->hash = hmig_hash_page(page->content, encoder->catalog->seed);
        hmig_hash_table_prefetch(&encoder->history_matcher.page_hashes,
                                 page->hash);
        hmig_catalog_prefetch(encoder->catalog, page->hash);
    }
}

static void find_references(HmigEncoder *encoder, HmigChunkPage *page)
{
    if (encoder->techniques & HMIG_USE_REFERENCES) {
        hmig_reference_matcher_find_equal(&encoder->reference_matcher, page);
    }
    if (!page->has_reference && encoder->techniques & HMIG_USE_PREFILL) {
        hmig_reference_matcher_find_prefills(&encoder->reference_matcher,
                                             &encoder->history_matcher, page);
    }
}

static void put_op(HmigEncoder *encoder, unsigned op)
{
    hmig_put_byte(&encoder->batch->sections[HMIG_SECTION_OPS], op);
}

static void put_op_with_slot(HmigEncoder *encoder, HmigOp op, uint64_t slot)
{
    put_op(encoder, op);
    hmig_put_varint(&encoder->batch->sections[HMIG_SECTION_DISTANCES],
                    encoder->history_matcher.history.next_slot - slot);
}

/* Add @content, the block at @location, to the history.  Return its slot. */
static uint64_t put_reference(HmigEncoder *encoder, HmigOp op,
                              HmigLocation location, const uint8_t *content,
                              uint64_t hash)
{
    HmigHistoryMatcher *matcher = &encoder->history_matcher;
    HmigBatch *batch = encoder->batch;
    uint64_t *next_sector = &batch->cursor.sectors[location.layer_id];
    HmigReference reference = {
        .sector = location.sector,
        .content = hmig_history_matcher_stage_slot(matcher, content),
        .index = matcher->history.next_slot - batch->first_slot,
        .layer_id = location.layer_id,
        .is_ungrouped = op == HMIG_OP_UNGROUPED_REFERENCE,
    };

    put_op(encoder, op + location.layer_id);
    hmig_put_signed_varint(&batch->sections[HMIG_SECTION_SECTORS],
                           location.sector - *next_sector);
    *next_sector = location.sector + HMIG_PAGE_SECTORS;
    g_array_append_val(batch->references, reference);
    encoder->reference_matcher.layers[location.layer_id].sent_count++;
    if (encoder->techniques & HMIG_USE_MATCHES) {
        hmig_matches_index_page(&matcher->fingerprints, &matcher->history,
                                content);
    }
    return hmig_history_matcher_commit_slot(matcher, hash);
}

/*
 * Add the prefills that resemble @page to the history.  Return the slot of one
 * that is a profitable base for a delta, or 0.
 */
static uint64_t put_prefills(HmigEncoder *encoder, const HmigChunkPage *page)
{
    for (unsigned i = 0; i < page->prefill_count; i++) {
        const HmigPrefill *prefill = &page->prefills[i];
        uint64_t hash, slot;

        if (!hmig_prefill_is_similar(prefill, page)) {
            continue;
        }
        hash = hmig_hash_page(prefill->content, encoder->catalog->seed);
        slot = hmig_history_matcher_find_duplicate(&encoder->history_matcher,
                                                   prefill->content, hash);
        if (!slot) {
            slot = put_reference(encoder, HMIG_OP_PREFILL, prefill->location,
                                 prefill->content, hash);
        }
        if (hmig_delta_is_profitable(page->content, prefill->content)) {
            return slot;
        }
    }
    return 0;
}

static HmigPageKind put_literal_page(HmigEncoder *encoder,
                                     const uint8_t *content)
{
    HmigHistoryMatcher *matcher = &encoder->history_matcher;
    HmigBatch *batch = encoder->batch;
    HmigStride stride = { 0 };
    HmigMatches matches;

    matches.total_size = 0;
    if (encoder->techniques & HMIG_USE_MATCHES) {
        hmig_matches_find(&matches, batch, &matcher->fingerprints,
                          &matcher->history, content);
    }
    if (encoder->techniques & HMIG_USE_STRIDES &&
        matches.total_size < GUESTMEM_PAGE_SIZE / 2) {
        stride = hmig_stride_find(content);
    }
    if (stride.column_mask) {
        put_op(encoder, HMIG_OP_STRIDED);
        hmig_stride_encode(batch, content, stride);
    } else if (matches.total_size) {
        put_op(encoder, HMIG_OP_MATCHES);
        hmig_matches_encode(batch, content, &matches);
        return HMIG_PAGE_KIND_SIMILAR;
    } else {
        put_op(encoder, HMIG_OP_LITERAL);
        hmig_put_bytes(&batch->sections[HMIG_SECTION_LITERALS], content,
                       GUESTMEM_PAGE_SIZE);
    }
    return HMIG_PAGE_KIND_PLAIN;
}

/* Encode and stage a page that equals neither a slot nor a reference. */
static HmigPageKind put_new_page(HmigEncoder *encoder,
                                 const HmigChunkPage *page)
{
    HmigHistoryMatcher *matcher = &encoder->history_matcher;
    const HmigHistory *history = &matcher->history;
    uint64_t base_slot =
        hmig_history_matcher_find_previous(matcher, page->number);
    bool use_previous =
        encoder->techniques & HMIG_USE_DELTA && base_slot &&
        hmig_delta_is_profitable(page->content,
                                 hmig_history_get_page(history, base_slot));

    if (!use_previous) {
        base_slot = put_prefills(encoder, page);
    }
    hmig_history_matcher_stage_slot(matcher, page->content);
    if (base_slot) {
        put_op_with_slot(encoder, HMIG_OP_DELTA, base_slot);
        hmig_delta_encode(encoder->batch, page->content,
                          hmig_history_get_page(history, base_slot));
        return use_previous ? HMIG_PAGE_KIND_DELTA : HMIG_PAGE_KIND_SIMILAR;
    }
    return put_literal_page(encoder, page->content);
}

static HmigPageKind get_layer_page_kind(const HmigEncoder *encoder,
                                        uint8_t layer_id)
{
    if (encoder->guest.image_mask >> HMIG_LAYER_SOURCE_INDEX(layer_id) & 1) {
        return HMIG_PAGE_KIND_IMAGE;
    }
    return layer_id % 2 ? HMIG_PAGE_KIND_WRITABLE_DISK
                        : HMIG_PAGE_KIND_BASE_DISK;
}

static void put_page(HmigEncoder *encoder, const HmigChunkPage *page)
{
    HmigHistoryMatcher *matcher = &encoder->history_matcher;
    HmigBatch *batch = encoder->batch;
    uint64_t slot = 0;
    HmigPageKind kind;

    if (!page->content) {
        put_op(encoder, HMIG_OP_ZERO);
        kind = HMIG_PAGE_KIND_ZERO;
    } else if (encoder->techniques & HMIG_USE_HISTORY &&
               (slot = hmig_history_matcher_find_duplicate(
                    matcher, page->content, page->hash))) {
        put_op_with_slot(encoder, HMIG_OP_DUPLICATE, slot);
        kind = HMIG_PAGE_KIND_DUPLICATE;
    } else if (page->has_reference) {
        uint8_t policy = encoder->reference_matcher.policies[page->number];
        HmigOp op = policy == HMIG_REFERENCE_POLICY_ANY
                        ? HMIG_OP_REFERENCE
                        : HMIG_OP_UNGROUPED_REFERENCE;

        slot = put_reference(encoder, op, page->location, page->content,
                             page->hash);
        kind = get_layer_page_kind(encoder, page->location.layer_id);
    } else {
        kind = put_new_page(encoder, page);
        slot = hmig_history_matcher_commit_slot(matcher, page->hash);
    }
    matcher->previous_tags[page->number] = slot & HMIG_SLOT_TAG_MASK;
    hmig_put_signed_varint(&batch->sections[HMIG_SECTION_PAGES],
                           page->number - batch->cursor.page);
    batch->cursor.page = page->number + 1;
    batch->content_checksum = hmig_content_checksum_add(
        batch->content_checksum, page->number, page->hash);
    hmig_batch_account_page(batch, kind);
}

void hmig_encoder_encode_chunk(HmigEncoder *encoder, HmigBatch *batch,
                               const uint32_t *pages, size_t page_count,
                               unsigned techniques)
{
    g_assert(page_count <= HMIG_CHUNK_PAGES &&
             hmig_encoder_chunk_fits(encoder, batch));
    encoder->batch = batch;
    encoder->techniques = techniques;
    /*
     * A hole is valid only if it was found after the dirty bits were cleared.
     */
    encoder->hole_cache = (HmigHoleCache){ 0 };
    for (size_t i = 0; i < page_count; i++) {
        read_guest_page(encoder, i, pages[i]);
    }
    for (size_t i = 0; i < page_count; i++) {
        if (encoder->pages[i].content) {
            find_references(encoder, &encoder->pages[i]);
        }
    }
    hmig_reference_matcher_read_prefills(
        &encoder->reference_matcher, encoder->pages, page_count,
        encoder->chunk_buffer + HMIG_CHUNK_PAGES * GUESTMEM_PAGE_SIZE);
    for (size_t i = 0; i < page_count; i++) {
        put_page(encoder, &encoder->pages[i]);
    }
}
