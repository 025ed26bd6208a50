/*
 * Decode and validate an image's index
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <inttypes.h>
#include <string.h>

#include "image/index-segment.h"
#include "util/bitmap.h"
#include "util/thread.h"

size_t halite_index_get_max_size(const GuestmemRamMap *ram_map)
{
    return sizeof(HaliteIndexHeader) +
           guestmem_ram_map_count_pages(ram_map) *
               sizeof(HaliteIndexBlockEntry) +
           halite_count_segments(ram_map) * HALITE_ENCODED_SEGMENT_SIZE_MAX;
}

/*
 * This bounds the allocations.  Each block and slot takes part of @blocks_size.
 */
static bool check_header(const HaliteIndexHeader *header, uint32_t version,
                         uint64_t part_size, const GuestmemRamMap *ram_map,
                         uint64_t blocks_size, GError **error)
{
    uint64_t expected_size =
        sizeof(*header) + header->block_count * sizeof(HaliteIndexBlockEntry);
    uint64_t page_count = (uint64_t)header->slot_count +
                          header->duplicate_count + header->free_page_count;
    uint64_t ram_page_count = guestmem_ram_map_count_pages(ram_map);

    if (version == 1) {
        expected_size += header->slot_count * sizeof(uint32_t) +
                         header->duplicate_count * sizeof(HaliteDuplicate);
    }
    if (version == 1 ? part_size != expected_size : part_size < expected_size) {
        return halite_fail_malformed_index(
            error, "%" PRIu64 " bytes, expected %" PRIu64, part_size,
            expected_size);
    }
    if (page_count > ram_page_count) {
        return halite_fail_malformed_index(
            error, "%" PRIu64 " pages, but the guest has %" PRIu64, page_count,
            ram_page_count);
    }
    if (header->block_count > blocks_size / sizeof(HaliteRecord) ||
        header->slot_count > blocks_size) {
        return halite_fail_malformed_index(
            error, "%u blocks with %u pages do not fit in %" PRIu64 " bytes",
            header->block_count, header->slot_count, blocks_size);
    }
    return true;
}

static bool decode_blocks(HaliteIndex *index, HalitePartReader *reader,
                          const HaliteIndexHeader *header, uint64_t offset,
                          uint64_t end_offset, GError **error)
{
    for (uint32_t i = 0; i < header->block_count; i++) {
        HaliteIndexBlockEntry entry;

        halite_part_read(reader, &entry, sizeof(entry));
        halite_index_add_block(index, offset, entry.record_size,
                               entry.page_count, entry.tier);
        offset += entry.record_size;
        if (entry.record_size < sizeof(HaliteRecord) ||
            entry.record_size > HALITE_RECORD_SIZE_MAX || !entry.page_count ||
            entry.tier >= HALITE_TIER_COUNT ||
            halite_index_count_slots_in_blocks(index) > header->slot_count) {
            return halite_fail_malformed_index(
                error, "block %u is out of range: %u bytes, %u pages, tier %u",
                i, entry.record_size, entry.page_count, entry.tier);
        }
    }
    if (offset != end_offset ||
        halite_index_count_slots_in_blocks(index) != header->slot_count) {
        return halite_fail_malformed_index(
            error,
            "the blocks end at byte %" PRIu64 " with %" PRIu64
            " pages, expected byte %" PRIu64 " and %u pages",
            offset, halite_index_count_slots_in_blocks(index), end_offset,
            header->slot_count);
    }
    return true;
}

/* Mark @page as present.  It must exist, and may be listed only once. */
static bool claim_page(HaliteIndex *index, const GuestmemRamMap *ram_map,
                       uint32_t page, GError **error)
{
    if (!guestmem_ram_map_find_by_page(ram_map, page)) {
        return halite_fail_malformed_index(error, "page %u is in no RAM block",
                                           page);
    }
    if (halite_bitmap_test(index->present_pages, page)) {
        return halite_fail_malformed_index(error, "page %u is listed twice",
                                           page);
    }
    halite_bitmap_set(index->present_pages, page);
    return true;
}

static bool decode_v1_slots(HaliteIndex *index, HalitePartReader *reader,
                            const HaliteIndexHeader *header,
                            const GuestmemRamMap *ram_map, GError **error)
{
    uint32_t page = 0;

    g_array_set_size(index->slots, header->slot_count);
    halite_part_read(reader, index->slots->data,
                     header->slot_count * sizeof(page));
    for (uint32_t slot = 0; slot < header->slot_count; slot++) {
        page += halite_index_get_page(index, slot);
        halite_index_get_page(index, slot) = page;
        if (!claim_page(index, ram_map, page, error)) {
            return false;
        }
    }
    return true;
}

static bool decode_v1_duplicates(HaliteIndex *index, HalitePartReader *reader,
                                 const HaliteIndexHeader *header,
                                 const GuestmemRamMap *ram_map, GError **error)
{
    HaliteDuplicate duplicate = { 0 }, delta;

    for (uint32_t i = 0; i < header->duplicate_count; i++) {
        halite_part_read(reader, &delta, sizeof(delta));
        if (delta.slot >= header->slot_count - duplicate.slot) {
            return halite_fail_malformed_index(
                error,
                "duplicate %u has slot %" PRIu64 ", expected less than %u", i,
                (uint64_t)duplicate.slot + delta.slot, header->slot_count);
        }
        duplicate.slot += delta.slot;
        duplicate.page += delta.page;
        g_array_append_val(index->duplicates, duplicate);
        if (!claim_page(index, ram_map, duplicate.page, error)) {
            return false;
        }
    }
    return true;
}

/* Locate the segments in the last @size bytes, and leave them compressed. */
static bool read_segments(HaliteIndex *index, HalitePartReader *reader,
                          size_t size, HaliteCodecId codec, GError **error)
{
    HaliteIndexSegments *segments = index->segments =
        g_new(HaliteIndexSegments, 1);
    uint32_t segment_count = halite_count_segments(index->ram_map),
             next_index = 0;
    uint64_t present_count = 0, expected_count = (uint64_t)index->slot_count +
                                                 index->duplicate_count;

    *segments = (HaliteIndexSegments){
        .codec = codec,
        .data = g_malloc(size),
        .by_index = g_new0(const HaliteEncodedSegment *, segment_count),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    halite_part_read(reader, segments->data, size);
    for (size_t offset = 0; offset < size;) {
        const HaliteEncodedSegment *encoded =
            (const HaliteEncodedSegment *)(segments->data + offset);

        if (size - offset < sizeof(*encoded) ||
            size - offset < halite_segment_get_encoded_size(encoded)) {
            return halite_fail_malformed_index(
                error, "a segment is truncated to %zu bytes", size - offset);
        }
        if (encoded->segment_index < next_index ||
            encoded->segment_index >= segment_count ||
            encoded->present_count > HALITE_SEGMENT_PAGES) {
            return halite_fail_malformed_index(
                error,
                "segment %u with %u pages, expected segment %u to %u with at "
                "most %u",
                encoded->segment_index, encoded->present_count, next_index,
                segment_count - 1, HALITE_SEGMENT_PAGES);
        }
        segments->by_index[encoded->segment_index] = encoded;
        next_index = encoded->segment_index + 1;
        present_count += encoded->present_count;
        offset += halite_segment_get_encoded_size(encoded);
    }
    return present_count == expected_count ||
           halite_fail_malformed_index(
               error, "its segments have %" PRIu64 " pages, expected %" PRIu64,
               present_count, expected_count);
}

static uint64_t get_memory_size(const HaliteIndexHeader *header,
                                uint32_t version, uint64_t part_size,
                                const GuestmemRamMap *ram_map)
{
    /* Sorting the duplicates takes a copy of them. */
    return (version == 1
                ? 0
                : part_size + halite_count_segments(ram_map) * sizeof(void *)) +
           header->block_count * sizeof(HaliteIndexBlock) +
           header->slot_count * sizeof(uint32_t) +
           header->duplicate_count * sizeof(HaliteDuplicate) * 2 +
           ram_map->end_page / 8;
}

HaliteIndex *halite_index_decode(const HalitePart *part,
                                 const HaliteHeader *image_header,
                                 const GuestmemRamMap *ram_map,
                                 uint64_t start_offset, uint64_t end_offset,
                                 GError **error)
{
    g_autoptr(HalitePartReader) reader = halite_part_reader_new(part);
    g_autoptr(HaliteIndex) index = halite_index_new();
    uint64_t part_size = halite_part_get_size(part);
    uint32_t version = image_header->version;
    HaliteIndexHeader header = { 0 };
    bool ok;

    if (start_offset > end_offset) {
        (void)halite_fail_malformed_index(
            error,
            "the tail at byte %" PRIu64 " precedes the blocks at byte %" PRIu64,
            end_offset, start_offset);
        return nullptr;
    }
    halite_part_read(reader, &header, sizeof(header));
    if (!check_header(&header, version, part_size, ram_map,
                      end_offset - start_offset, error) ||
        !halite_budget_reserve(
            &index->reservation,
            get_memory_size(&header, version, part_size, ram_map),
            "the image's index", error) ||
        !decode_blocks(index, reader, &header, start_offset, end_offset,
                       error)) {
        return nullptr;
    }
    index->ram_map = ram_map;
    index->slot_count = header.slot_count;
    index->duplicate_count = header.duplicate_count;
    index->free_page_count = header.free_page_count;
    index->present_pages = halite_bitmap_new(ram_map->end_page);
    if (version == 1) {
        ok = decode_v1_slots(index, reader, &header, ram_map, error) &&
             decode_v1_duplicates(index, reader, &header, ram_map, error);
    } else {
        ok = read_segments(index, reader,
                           part_size - sizeof(header) -
                               header.block_count *
                                   sizeof(HaliteIndexBlockEntry),
                           image_header->codec, error);
    }
    return ok ? g_steal_pointer(&index) : nullptr;
}

static bool add_segment_to_lists(const HaliteIndex *index,
                                 const HaliteSegment *segment,
                                 uint32_t first_page, GError **error)
{
    const uint32_t *slot = segment->slots;

    for (unsigned i = 0; i < HALITE_SEGMENT_PAGES; i++) {
        uint32_t page = first_page + i;

        if (segment->kinds[i] == HALITE_PAGE_ABSENT) {
            continue;
        }
        if (segment->kinds[i] == HALITE_PAGE_DUPLICATE) {
            g_array_append_vals(index->duplicates,
                                (&(HaliteDuplicate){ *slot, page }), 1);
        } else if (halite_index_get_page(index, *slot) == UINT32_MAX) {
            halite_index_get_page(index, *slot) = page;
        } else {
            return halite_fail_malformed_index(
                error, "pages %u and %u are both stored in slot %u",
                halite_index_get_page(index, *slot), page, *slot);
        }
        halite_bitmap_set(index->present_pages, page);
        slot++;
    }
    return true;
}

static int compare_slots(const void *a, const void *b)
{
    const HaliteDuplicate *x = a, *y = b;

    return (x->slot > y->slot) - (x->slot < y->slot);
}

static bool invert_segments(const HaliteIndex *index, GError **error)
{
    g_autoptr(HaliteCompressor) compressor =
        halite_compressor_new(index->segments->codec, 0, nullptr);
    g_autofree HaliteSegment *segment = g_new(HaliteSegment, 1);

    g_array_set_size(index->slots, index->slot_count);
    for (uint32_t slot = 0; slot < index->slot_count; slot++) {
        halite_index_get_page(index, slot) = UINT32_MAX;
    }
    for (uint32_t i = 0; i < halite_count_segments(index->ram_map); i++) {
        const HaliteEncodedSegment *encoded = index->segments->by_index[i];

        if (encoded && (!halite_segment_decode(segment, encoded, index,
                                               compressor, error) ||
                        !add_segment_to_lists(
                            index, segment, i * HALITE_SEGMENT_PAGES, error))) {
            return false;
        }
    }
    /* The sum of both counts is checked, so no slot is then unused. */
    if (index->duplicates->len != index->duplicate_count) {
        return halite_fail_malformed_index(error, "%u duplicates, expected %u",
                                           index->duplicates->len,
                                           index->duplicate_count);
    }
    g_array_sort(index->duplicates, compare_slots);
    return true;
}

bool halite_index_build_lists(const HaliteIndex *index, GError **error)
{
    HaliteIndexSegments *segments = index->segments;

    if (!segments || segments->has_lists) {
        return true;
    }
    HALITE_LOCK_GUARD(&segments->lock);

    if (!segments->has_lists && !segments->error) {
        segments->has_lists = invert_segments(index, &segments->error);
    }
    if (segments->error) {
        g_propagate_error(error, g_error_copy(segments->error));
    }
    return segments->has_lists;
}
