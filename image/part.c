/*
 * An image part: a byte string of any size, kept compressed in memory
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/part.h"

#include <inttypes.h>
#include <string.h>

#include "util/budget.h"
#include "util/buffer.h"

static constexpr size_t SEGMENT_SIZE = 256 << 10;

typedef struct __attribute__((packed)) Chunk {
    uint16_t size, compressed_size;
    uint8_t compressed[];
} Chunk;

typedef struct Segment {
    struct Segment *next;
    size_t used_size;
    uint8_t chunks[SEGMENT_SIZE];
} Segment;

struct HalitePart {
    const char *name;
    uint64_t size, max_size;
    HaliteCodecId codec;
    HaliteCompressor *compressor;
    HaliteReservation reservation;
    Segment *first_segment, *last_segment;

    /* The uncompressed bytes after the last chunk */
    size_t tail_size;
    uint8_t tail[HALITE_PART_RECORD_MAX];
};

struct HalitePartReader {
    const HalitePart *part;
    HaliteCompressor *compressor;
    const Segment *segment;
    size_t segment_offset;
    uint64_t position; /* of the end of @unread */
    const uint8_t *unread;
    size_t unread_size;
    uint8_t decompressed[HALITE_PART_RECORD_MAX];
};

HalitePart *halite_part_new(const char *name, uint64_t max_size)
{
    HalitePart *part = halite_buffer_new(sizeof(*part));

    part->name = name;
    part->max_size = max_size;
    part->first_segment = part->last_segment =
        halite_buffer_new(sizeof(Segment));
    return part;
}

void halite_part_free(HalitePart *part)
{
    for (Segment *segment = part->first_segment, *next; segment;
         segment = next) {
        next = segment->next;
        halite_buffer_free(segment);
    }
    g_clear_pointer(&part->compressor, halite_compressor_free);
    halite_budget_release(&part->reservation);
    halite_buffer_free(part);
}

uint64_t halite_part_get_size(const HalitePart *part)
{
    return part->size;
}

static HaliteCompressor *get_compressor(HalitePart *part, HaliteCodecId codec)
{
    if (!part->compressor) {
        part->codec = codec;
        part->compressor = halite_compressor_new(codec, 1, nullptr);
    }
    return part->compressor;
}

static bool check_limit(const HalitePart *part, size_t added_size,
                        HaliteErrorCode code, GError **error)
{
    return added_size <= part->max_size - part->size ||
           halite_fail(error, code,
                       "%s is larger than its limit of %" PRIu64
                       " bytes: it would have %" PRIu64,
                       part->name, part->max_size, part->size + added_size);
}

/* Return the next chunk, with space for @compressed_size bytes. */
static Chunk *allocate_chunk(HalitePart *part, size_t compressed_size,
                             GError **error)
{
    Segment *segment = part->last_segment;

    if (sizeof(Chunk) + compressed_size > SEGMENT_SIZE - segment->used_size) {
        if (!halite_budget_reserve(&part->reservation, sizeof(Segment),
                                   part->name, error)) {
            return nullptr;
        }
        segment = part->last_segment = segment->next =
            halite_buffer_new(sizeof(Segment));
    }
    return (Chunk *)(segment->chunks + segment->used_size);
}

static void commit_chunk(HalitePart *part, Chunk *chunk, size_t size,
                         size_t compressed_size)
{
    chunk->size = size;
    chunk->compressed_size = compressed_size;
    part->last_segment->used_size += sizeof(*chunk) + compressed_size;
}

static bool compress_tail(HalitePart *part, GError **error)
{
    Chunk *chunk = allocate_chunk(part, part->tail_size, error);

    if (!chunk) {
        return false;
    }
    commit_chunk(part, chunk, part->tail_size,
                 halite_compress(get_compressor(part, HALITE_CODEC_ID_LZ4),
                                 chunk->compressed, part->tail,
                                 part->tail_size));
    part->tail_size = 0;
    return true;
}

bool halite_part_append(HalitePart *part, const void *data, size_t size,
                        GError **error)
{
    if (!check_limit(part, size, HALITE_ERROR_UNSUPPORTED, error)) {
        return false;
    }
    for (size_t offset = 0, copy_size; offset < size; offset += copy_size) {
        if (part->tail_size == HALITE_PART_RECORD_MAX &&
            !compress_tail(part, error)) {
            return false;
        }
        copy_size =
            MIN(size - offset, HALITE_PART_RECORD_MAX - part->tail_size);
        memcpy(part->tail + part->tail_size, (const uint8_t *)data + offset,
               copy_size);
        part->tail_size += copy_size;
        part->size += copy_size;
    }
    return true;
}

bool halite_part_append_record(HalitePart *part, const HaliteRecord *record,
                               HaliteCodecId codec, GError **error)
{
    size_t compressed_size = record->length - sizeof(*record);
    Chunk *chunk;

    if (record->count > HALITE_PART_RECORD_MAX) {
        return halite_fail_damaged(
            error,
            "a record of %s decompresses to %u bytes, and the limit is %u",
            part->name, record->count, HALITE_PART_RECORD_MAX);
    }
    /* Validate by decompressing, so that halite_part_read() cannot fail. */
    if (!check_limit(part, record->count, HALITE_ERROR_DAMAGED, error) ||
        !halite_decompress(get_compressor(part, codec), part->tail,
                           record->count, record->payload, compressed_size,
                           error)) {
        return false;
    }
    if (record->count) {
        if (!(chunk = allocate_chunk(part, compressed_size, error))) {
            return false;
        }
        memcpy(chunk->compressed, record->payload, compressed_size);
        commit_chunk(part, chunk, record->count, compressed_size);
        part->size += record->count;
    }
    return true;
}

HalitePartReader *halite_part_reader_new(const HalitePart *part)
{
    HalitePartReader *reader = halite_buffer_new(sizeof(*reader));

    reader->part = part;
    reader->compressor = halite_compressor_new(part->codec, 0, nullptr);
    reader->segment = part->first_segment;
    return reader;
}

void halite_part_reader_free(HalitePartReader *reader)
{
    halite_compressor_free(reader->compressor);
    halite_buffer_free(reader);
}

static void decompress_next_chunk(HalitePartReader *reader)
{
    const Chunk *chunk;

    while (reader->segment_offset == reader->segment->used_size) {
        reader->segment = reader->segment->next;
        reader->segment_offset = 0;
    }
    chunk = (const Chunk *)(reader->segment->chunks + reader->segment_offset);
    reader->segment_offset += sizeof(*chunk) + chunk->compressed_size;
    if (!halite_decompress(reader->compressor, reader->decompressed,
                           chunk->size, chunk->compressed,
                           chunk->compressed_size, nullptr)) {
        g_assert_not_reached();
    }
    reader->unread = reader->decompressed;
    reader->unread_size = chunk->size;
}

/* Return false at the end of the part. */
static bool fill_reader(HalitePartReader *reader)
{
    const HalitePart *part = reader->part;

    if (reader->unread_size) {
        return true;
    }
    if (reader->position == part->size) {
        return false;
    }
    if (reader->position < part->size - part->tail_size) {
        decompress_next_chunk(reader);
    } else {
        reader->unread = part->tail;
        reader->unread_size = part->tail_size;
    }
    reader->position += reader->unread_size;
    return true;
}

size_t halite_part_read(HalitePartReader *reader, void *data, size_t size)
{
    size_t offset = 0;

    while (offset < size && fill_reader(reader)) {
        size_t copy_size = MIN(size - offset, reader->unread_size);

        memcpy((uint8_t *)data + offset, reader->unread, copy_size);
        reader->unread += copy_size;
        reader->unread_size -= copy_size;
        offset += copy_size;
    }
    return offset;
}

const uint8_t *halite_part_read_chunk(HalitePartReader *reader, size_t *size)
{
    if (!fill_reader(reader)) {
        return nullptr;
    }
    *size = reader->unread_size;
    reader->unread_size = 0;
    return reader->unread;
}
