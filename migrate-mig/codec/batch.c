/*
 * A batch of encoded pages, in separately compressed sections
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/batch.h"

#include <string.h>

#include "util/buffer.h"

/* The maximum bytes that one op, and one slot, add to each section */
static const struct {
    size_t per_op, per_slot;
} section_size_limits[HMIG_SECTION_COUNT] = {
    [HMIG_SECTION_OPS] = { .per_op = 1 },
    [HMIG_SECTION_PAGES] = { .per_op = 5 },
    [HMIG_SECTION_DISTANCES] = { .per_op = 5 },
    [HMIG_SECTION_SECTORS] = { .per_slot = 6 },
    [HMIG_SECTION_DIGESTS] = { .per_slot = HMIG_DIGEST_SIZE },
    [HMIG_SECTION_MASKS] = { .per_slot = 72 },
    [HMIG_SECTION_WORDS] = { .per_slot = GUESTMEM_PAGE_SIZE },
    [HMIG_SECTION_LENGTHS] = { .per_slot = 512 },
    [HMIG_SECTION_POSITIONS] = { .per_slot = 768 },
    [HMIG_SECTION_LITERALS] = { .per_slot = GUESTMEM_PAGE_SIZE },
};

/* The same, for all sections together */
static constexpr size_t SIZE_PER_OP_MAX = 11;
static constexpr size_t SIZE_PER_SLOT_MAX = GUESTMEM_PAGE_SIZE + 128;
/* A batch can exceed HMIG_BATCH_SIZE by one chunk and the digests. */
static constexpr size_t OVERSHOOT_SIZE_MAX = 512 << 10;

size_t hmig_batch_get_max_size(uint32_t slot_count)
{
    return MIN(slot_count * SIZE_PER_SLOT_MAX +
                   HMIG_BATCH_OPS * SIZE_PER_OP_MAX,
               HMIG_BATCH_SIZE + OVERSHOOT_SIZE_MAX);
}

/* Allow for the headers, and for the expansion of incompressible data. */
static size_t get_compress_bound(size_t size)
{
    return size + size / 128 + GUESTMEM_PAGE_SIZE;
}

size_t hmig_batch_get_max_frame_size(uint32_t slot_count)
{
    return get_compress_bound(hmig_batch_get_max_size(slot_count));
}

size_t hmig_batch_get_frame_size(const HmigBatch *batch)
{
    return get_compress_bound(batch->size + (size_t)batch->references->len *
                                                HMIG_DIGEST_SIZE);
}

static size_t get_section_capacity(HmigSection section, uint32_t slot_count)
{
    return MIN(section_size_limits[section].per_op * HMIG_BATCH_OPS +
                   section_size_limits[section].per_slot * slot_count,
               hmig_batch_get_max_size(slot_count));
}

static size_t get_total_capacity(uint32_t slot_count)
{
    size_t size = 0;

    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        size += get_section_capacity(i, slot_count);
    }
    return size;
}

size_t hmig_batch_get_memory_size(uint32_t slot_count)
{
    /* The array of references grows by doubling. */
    return get_total_capacity(slot_count) +
           2 * sizeof(HmigReference) * slot_count;
}

HmigBatch *hmig_batch_new(uint32_t slot_count)
{
    HmigBatch *batch = g_new0(HmigBatch, 1);
    uint8_t *memory = halite_buffer_new(get_total_capacity(slot_count));

    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        batch->sections[i] =
            (HmigBuffer){ memory, 0, get_section_capacity(i, slot_count) };
        memory += batch->sections[i].capacity;
    }
    batch->references = g_array_new(false, false, sizeof(HmigReference));
    return batch;
}

void hmig_batch_free(HmigBatch *batch)
{
    halite_buffer_free(batch->sections[0].data);
    g_array_unref(batch->references);
    g_free(batch);
}

void hmig_batch_reset(HmigBatch *batch, uint64_t first_slot)
{
    HmigBatch empty = {
        .references = g_array_set_size(batch->references, 0),
        .cursor.position = first_slot * GUESTMEM_PAGE_SIZE,
        .first_slot = first_slot,
    };

    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        empty.sections[i] = batch->sections[i];
        empty.sections[i].len = 0;
    }
    *batch = empty;
}

void hmig_batch_account_page(HmigBatch *batch, HmigPageKind kind)
{
    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        size_t added_size = batch->sections[i].len - batch->accounted_sizes[i];

        batch->accounted_sizes[i] += added_size;
        batch->sizes_by_kind[i][kind] += added_size;
        batch->size += added_size;
    }
    batch->page_counts[kind]++;
}

static void add_digests(HmigBatch *batch)
{
    HmigReference *references = (HmigReference *)batch->references->data;
    size_t count = batch->references->len;
    uint8_t digest[HMIG_DIGEST_SIZE];

    hmig_references_sort(references, count);
    for (size_t i = 0; i < count;) {
        i += hmig_references_digest_group(references + i, count - i, digest);
        hmig_put_bytes(&batch->sections[HMIG_SECTION_DIGESTS], digest,
                       sizeof(digest));
    }
    /* Attribute the digests to page kinds in the same ratio as the sectors. */
    memcpy(batch->sizes_by_kind[HMIG_SECTION_DIGESTS],
           batch->sizes_by_kind[HMIG_SECTION_SECTORS],
           sizeof(batch->sizes_by_kind[0]));
    batch->accounted_sizes[HMIG_SECTION_DIGESTS] =
        batch->accounted_sizes[HMIG_SECTION_SECTORS];
}

void hmig_batch_compress(HmigBatch *batch, HmigBuffer *frame,
                         HmigCompressor *compressor, int level,
                         const _Atomic bool *is_cancelled)
{
    add_digests(batch);
    hmig_buffer_extend(frame, sizeof(HmigFrame));
    hmig_put_byte(frame, HMIG_FRAME_BATCH);
    hmig_put_varint(frame, batch->wraps);
    hmig_put_bytes(frame, &batch->content_checksum,
                   sizeof(batch->content_checksum));

    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        size_t start = frame->len;

        hmig_compress_section(compressor, frame, &batch->sections[i], level,
                              is_cancelled);
        for (int kind = 0;
             batch->accounted_sizes[i] && kind < HMIG_PAGE_KIND_COUNT; kind++) {
            batch->compressed_sizes[kind] += (double)(frame->len - start) *
                                             batch->sizes_by_kind[i][kind] /
                                             batch->accounted_sizes[i];
        }
    }
}

bool hmig_batch_decompress(HmigBatch *batch, HmigCompressor *compressor,
                           HmigReader payload, GError **error)
{
    size_t payload_size = payload.end - payload.next;
    uint64_t wraps = hmig_get_varint(&payload);
    const uint8_t *content_checksum =
        hmig_get_bytes(&payload, sizeof(batch->content_checksum));

    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        size_t offset = payload_size - (payload.end - payload.next);

        if (!hmig_decompress_section(compressor, &batch->sections[i],
                                     &payload)) {
            return hmig_fail_damaged(
                error,
                "section %d, at offset %zu of a %zu-byte batch, does not "
                "decompress within its limit of %zu bytes",
                i, offset, payload_size, batch->sections[i].capacity);
        }
    }
    if (!content_checksum || payload.overrun) {
        return hmig_fail_damaged(error, "a batch of %zu bytes is truncated",
                                 payload_size);
    }
    if (payload.next != payload.end) {
        return hmig_fail_damaged(
            error, "a batch of %zu bytes has %td bytes after its last section",
            payload_size, payload.end - payload.next);
    }
    batch->wraps = wraps;
    memcpy(&batch->content_checksum, content_checksum,
           sizeof(batch->content_checksum));
    return true;
}
