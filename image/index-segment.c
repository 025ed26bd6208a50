/*
 * The index's segments, which map pages to slots
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/index-segment.h"

static size_t get_uncompressed_size(const HaliteEncodedSegment *encoded)
{
    return offsetof(HaliteSegment, slots) +
           encoded->present_count * sizeof(uint32_t);
}

/* Slots are delta-encoded, which compresses far better. */
void halite_segment_encode(HaliteEncodedSegment *encoded,
                           HaliteSegment *segment, HaliteCompressor *compressor)
{
    uint32_t previous_slots[HALITE_PAGE_KIND_COUNT] = { 0 };
    uint32_t *slot = segment->slots;

    for (unsigned i = 0; i < HALITE_SEGMENT_PAGES; i++) {
        if (segment->kinds[i] != HALITE_PAGE_ABSENT) {
            uint32_t delta = *slot - previous_slots[segment->kinds[i]];

            previous_slots[segment->kinds[i]] = *slot;
            *slot++ = delta;
        }
    }
    encoded->present_count = slot - segment->slots;
    encoded->compressed_size =
        halite_compress(compressor, encoded->compressed, segment,
                        get_uncompressed_size(encoded));
}

static bool check_kinds(const HaliteSegment *segment,
                        const HaliteEncodedSegment *encoded, GError **error)
{
    unsigned present_count = 0, max_kind = 0;

    for (unsigned i = 0; i < HALITE_SEGMENT_PAGES; i++) {
        present_count += segment->kinds[i] != HALITE_PAGE_ABSENT;
        max_kind = MAX(max_kind, segment->kinds[i]);
    }
    return (present_count == encoded->present_count &&
            max_kind < HALITE_PAGE_KIND_COUNT) ||
           halite_fail_malformed_index(error,
                                       "segment %u has %u pages of kinds up to "
                                       "%u, expected %u of kinds up to %u",
                                       encoded->segment_index, present_count,
                                       max_kind, encoded->present_count,
                                       HALITE_PAGE_KIND_COUNT - 1);
}

bool halite_segment_decode(HaliteSegment *segment,
                           const HaliteEncodedSegment *encoded,
                           const HaliteIndex *index,
                           HaliteCompressor *compressor, GError **error)
{
    uint32_t previous_slots[HALITE_PAGE_KIND_COUNT] = { 0 };
    uint32_t *slot = segment->slots;
    uint32_t region_end = 0;

    if (!halite_decompress(compressor, segment, get_uncompressed_size(encoded),
                           encoded->compressed, encoded->compressed_size,
                           error) ||
        !check_kinds(segment, encoded, error)) {
        return false;
    }
    for (unsigned i = 0; i < HALITE_SEGMENT_PAGES; i++) {
        uint32_t page = encoded->segment_index * HALITE_SEGMENT_PAGES + i;

        if (segment->kinds[i] == HALITE_PAGE_ABSENT) {
            continue;
        }
        if (page >= region_end) {
            const GuestmemRegion *region =
                guestmem_ram_map_find_by_page(index->ram_map, page);

            if (!region) {
                return halite_fail_malformed_index(
                    error, "page %u is in no RAM block", page);
            }
            region_end = region->first_page + region->page_count;
        }
        *slot = previous_slots[segment->kinds[i]] += *slot;
        if (*slot >= index->slot_count) {
            return halite_fail_malformed_index(
                error, "page %u has slot %u, expected less than %u", page,
                *slot, index->slot_count);
        }
        slot++;
    }
    return true;
}
