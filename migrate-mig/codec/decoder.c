/*
 * Decode batches into guest RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/decoder.h"

#include <inttypes.h>
#include <string.h>

#include "guestmem/host-memory.h"
#include "migrate-mig/codec/delta.h"
#include "migrate-mig/codec/match-finder.h"
#include "migrate-mig/codec/stride.h"
#include "migrate-mig/trace-hooks.h"

struct HmigDecoder {
    HmigGuest guest;
    uint64_t seed, stock_bytes;
    HmigHistory history;
    uint64_t *missing_bitmap, *written_bitmap;
    HmigHoleCache hole_cache; /* valid for pages not in @written_bitmap */
    HmigCompressor *compressor;

    /* The current batch */
    HmigBatch *batch;
    HmigReader sections[HMIG_SECTION_COUNT];
    uint64_t sectors[HMIG_BATCH_SLOTS]; /* of the slots that are references */
    uint64_t content_checksum;
};

HmigDecoder *hmig_decoder_new(const HmigGuest *guest, const HmigHello *hello,
                              GError **error)
{
    HmigDecoder *decoder = g_new(HmigDecoder, 1);
    uint32_t batch_slots = hmig_history_get_batch_slots(hello->slot_count);

    *decoder = (HmigDecoder){
        .guest = *guest,
        .seed = hello->seed,
        .missing_bitmap = halite_bitmap_new(guest->page_count),
        .written_bitmap = halite_bitmap_new(guest->page_count),
        .compressor =
            hmig_compressor_new(hmig_compressor_get_decompress_workspace_size(
                hmig_batch_get_max_size(batch_slots))),
        .batch = hmig_batch_new(batch_slots),
    };
    if (!hmig_history_init(&decoder->history, hello->slot_count, error)) {
        g_clear_pointer(&decoder, hmig_decoder_free);
    }
    return decoder;
}

void hmig_decoder_free(HmigDecoder *decoder)
{
    hmig_history_clear(&decoder->history);
    hmig_batch_free(decoder->batch);
    hmig_compressor_free(decoder->compressor);
    g_free(decoder->missing_bitmap);
    g_free(decoder->written_bitmap);
    g_free(decoder);
}

uint32_t hmig_decoder_find_missing_page(const HmigDecoder *decoder)
{
    uint32_t page = halite_bitmap_find_next(decoder->missing_bitmap, 0,
                                            decoder->guest.page_count);

    return page < decoder->guest.page_count ? page : HMIG_NO_INDEX;
}

uint64_t hmig_decoder_get_stock_bytes(const HmigDecoder *decoder)
{
    return decoder->stock_bytes;
}

static bool op_uses_slot(uint8_t op)
{
    return op != HMIG_OP_ZERO && op != HMIG_OP_DUPLICATE;
}

static bool parse_references(HmigDecoder *decoder, GError **error)
{
    HmigBatch *batch = decoder->batch;
    const HmigBuffer *ops = &batch->sections[HMIG_SECTION_OPS];
    uint32_t slot_count = 0;

    for (size_t i = 0;
         i < ops->len && slot_count <= decoder->history.batch_slots; i++) {
        uint8_t op = ops->data[i], layer_id = op % HMIG_LAYER_COUNT;

        if (op >= HMIG_OP_REFERENCE) {
            HmigReference reference = {
                .sector = batch->cursor.sectors[layer_id] +
                          hmig_get_signed_varint(
                              &decoder->sections[HMIG_SECTION_SECTORS]),
                .content = hmig_history_get_page(
                    &decoder->history, batch->first_slot + slot_count),
                .index = slot_count,
                .layer_id = layer_id,
                .is_ungrouped = op - layer_id == HMIG_OP_UNGROUPED_REFERENCE,
            };

            if (reference.sector >> HMIG_SECTOR_BITS) {
                return hmig_fail_damaged(
                    error,
                    "sector %" PRIu64
                    " of layer %u is out of range; expected less than 2^%d",
                    reference.sector, layer_id, HMIG_SECTOR_BITS);
            }
            batch->cursor.sectors[layer_id] =
                reference.sector + HMIG_PAGE_SECTORS;
            g_array_append_val(batch->references, reference);
        }
        slot_count += op_uses_slot(op);
    }
    return slot_count <= decoder->history.batch_slots ||
           hmig_fail_damaged(error,
                             "a batch uses more than the maximum of %u slots",
                             decoder->history.batch_slots);
}

/*
 * Read each reference into its slot.  Invalidate the slot if the read fails or
 * the group's digest differs.
 */
static void fetch_references(HmigDecoder *decoder)
{
    HmigReference *references =
        (HmigReference *)decoder->batch->references->data;
    size_t count = decoder->batch->references->len;
    size_t unreadable_count = 0;

    if (!count) {
        return;
    }
    hmig_references_sort(references, count);
    decoder->guest.read_references(decoder->guest.opaque, references, count);
    for (size_t first = 0, end; first < count; first = end) {
        const uint8_t *expected_digest = hmig_get_bytes(
            &decoder->sections[HMIG_SECTION_DIGESTS], HMIG_DIGEST_SIZE);
        uint8_t digest[HMIG_DIGEST_SIZE];
        bool is_verified;

        end = first + hmig_references_digest_group(references + first,
                                                   count - first, digest);
        is_verified = !decoder->sections[HMIG_SECTION_DIGESTS].overrun &&
                      !memcmp(expected_digest, digest, HMIG_DIGEST_SIZE);
        if (!is_verified) {
            trace_halite_mig_decoder_digest_mismatch(references[first].layer_id,
                                                     references[first].sector,
                                                     end - first);
        }
        for (size_t i = first; i < end; i++) {
            unreadable_count += !references[i].is_read;
            decoder->sectors[references[i].index] = references[i].sector;
            hmig_history_set_invalid(&decoder->history,
                                     decoder->batch->first_slot +
                                         references[i].index,
                                     !is_verified || !references[i].is_read);
        }
    }
    if (unreadable_count) {
        trace_halite_mig_decoder_read_failed(unreadable_count, count);
    }
}

static const uint8_t *get_slot_at_distance(HmigDecoder *decoder,
                                           bool *is_invalid)
{
    const HmigHistory *history = &decoder->history;
    uint64_t slot = history->next_slot -
                    hmig_get_varint(&decoder->sections[HMIG_SECTION_DISTANCES]);

    if (!hmig_history_contains(history, slot)) {
        return nullptr;
    }
    *is_invalid = hmig_history_is_invalid(history, slot);
    return hmig_history_get_page(history, slot);
}

/*
 * Return the content that @op yields, which is in the next slot if @op uses
 * one, or NULL if the batch is damaged.
 */
static const uint8_t *decode_content(HmigDecoder *decoder, uint8_t op,
                                     bool *is_invalid)
{
    const HmigHistory *history = &decoder->history;
    uint8_t *slot_content = hmig_history_get_page(history, history->next_slot);
    const uint8_t *source;

    switch (op) {
    case HMIG_OP_ZERO:
        return guestmem_zero_page;
    case HMIG_OP_DUPLICATE:
        return get_slot_at_distance(decoder, is_invalid);
    case HMIG_OP_DELTA:
        source = get_slot_at_distance(decoder, is_invalid);
        return source && hmig_delta_decode(decoder->sections, slot_content,
                                           source)
                   ? slot_content
                   : nullptr;
    case HMIG_OP_MATCHES:
        return hmig_matches_decode(decoder->sections, &decoder->batch->cursor,
                                   history, slot_content, is_invalid)
                   ? slot_content
                   : nullptr;
    case HMIG_OP_STRIDED:
        return hmig_stride_decode(decoder->sections, slot_content)
                   ? slot_content
                   : nullptr;
    case HMIG_OP_LITERAL:
        source = hmig_get_bytes(&decoder->sections[HMIG_SECTION_LITERALS],
                                GUESTMEM_PAGE_SIZE);
        return source ? memcpy(slot_content, source, GUESTMEM_PAGE_SIZE)
                      : nullptr;
    default:
        *is_invalid = hmig_history_is_invalid(history, history->next_slot);
        return op >= HMIG_OP_REFERENCE ? slot_content : nullptr;
    }
}

static void write_page(HmigDecoder *decoder, uint32_t page,
                       const uint8_t *content)
{
    uint8_t *host =
        decoder->guest.get_host_address(decoder->guest.opaque, page);
    bool is_zero = content == guestmem_zero_page;
    bool is_hole =
        is_zero && !halite_bitmap_test(decoder->written_bitmap, page) &&
        hmig_guest_is_hole(&decoder->guest, &decoder->hole_cache, page);

    /* Writing zeros would allocate a page that the guest has never used. */
    if (!is_zero || (!is_hole && !guestmem_page_is_zero(host))) {
        memcpy(host, content, GUESTMEM_PAGE_SIZE);
        halite_bitmap_set(decoder->written_bitmap, page);
    }
    decoder->content_checksum = hmig_content_checksum_add(
        decoder->content_checksum, page,
        is_zero ? 0 : hmig_hash_page(content, decoder->seed));
    halite_bitmap_clear(decoder->missing_bitmap, page);
    decoder->stock_bytes += hmig_get_stock_bytes(is_zero, !is_zero);
}

static bool decode_op(HmigDecoder *decoder, uint8_t op, GArray *rejections,
                      GError **error)
{
    HmigHistory *history = &decoder->history;
    HmigCursor *cursor = &decoder->batch->cursor;
    HmigRejection rejection = { HMIG_NO_INDEX, HMIG_NO_INDEX,
                                op >= HMIG_OP_REFERENCE ? op % HMIG_LAYER_COUNT
                                                        : HMIG_LAYER_COUNT };
    bool is_invalid = false;
    const uint8_t *content = decode_content(decoder, op, &is_invalid);

    if (!content) {
        return hmig_fail_damaged(error,
                                 "op %u at slot %" PRIu64
                                 " is unknown or has invalid operands",
                                 op, history->next_slot);
    }
    if (op_uses_slot(op)) {
        rejection.slot = history->next_slot & HMIG_SLOT_TAG_MASK;
        hmig_history_set_invalid(history, history->next_slot++, is_invalid);
    }
    if (op < HMIG_OP_PREFILL) {
        cursor->page +=
            hmig_get_signed_varint(&decoder->sections[HMIG_SECTION_PAGES]);
        if (cursor->page >= decoder->guest.page_count) {
            return hmig_fail_damaged(
                error,
                "page %" PRIu64 " is outside guest RAM, which has %u pages",
                cursor->page, decoder->guest.page_count);
        }
        rejection.page = cursor->page++;
        if (is_invalid) {
            halite_bitmap_set(decoder->missing_bitmap, rejection.page);
        } else {
            write_page(decoder, rejection.page, content);
        }
        if (!is_invalid && op >= HMIG_OP_REFERENCE) {
            size_t index = history->next_slot - 1 - decoder->batch->first_slot;

            decoder->guest.record_location(
                decoder->guest.opaque, rejection.page,
                (HmigLocation){ rejection.layer_id, decoder->sectors[index] });
        }
    }
    if (is_invalid) {
        g_array_append_val(rejections, rejection);
    }
    return true;
}

bool hmig_decoder_decode_batch(HmigDecoder *decoder, HmigReader payload,
                               GArray *rejections, GError **error)
{
    HmigBatch *batch = decoder->batch;
    HmigReader *sections = decoder->sections;
    size_t initial_rejection_count = rejections->len;

    hmig_batch_reset(batch, decoder->history.next_slot);
    if (!hmig_batch_decompress(batch, decoder->compressor, payload, error)) {
        return false;
    }
    if (batch->wraps) {
        hmig_history_wrap(&decoder->history);
    } else if (hmig_history_must_wrap(&decoder->history)) {
        return hmig_fail_damaged(error,
                                 "a batch at index %" PRIu64
                                 " of the %u-slot history does not wrap around",
                                 decoder->history.next_slot -
                                     decoder->history.cycle_start,
                                 decoder->history.slot_count);
    }
    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        const uint8_t *start = batch->sections[i].data;

        sections[i] = (HmigReader){ start, start + batch->sections[i].len };
    }
    if (!parse_references(decoder, error)) {
        return false;
    }
    fetch_references(decoder);

    decoder->content_checksum = 0;
    for (HmigReader *ops = &sections[HMIG_SECTION_OPS]; ops->next < ops->end;) {
        if (!decode_op(decoder, *ops->next++, rejections, error)) {
            return false;
        }
    }
    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        if (sections[i].overrun || sections[i].next != sections[i].end) {
            return hmig_fail_damaged(error,
                                     "section %d has the wrong length: %zu "
                                     "bytes, but the ops need %s",
                                     i, batch->sections[i].len,
                                     sections[i].overrun ? "more" : "fewer");
        }
    }
    return rejections->len != initial_rejection_count ||
           decoder->content_checksum == batch->content_checksum ||
           hmig_fail_damaged(
               error,
               "a batch has the wrong content checksum: received 0x%016" PRIx64
               ", computed 0x%016" PRIx64,
               batch->content_checksum, decoder->content_checksum);
}
