/*
 * The index: its builder, its validation, and decoding on demand
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/image/fixture.h"

#include <string.h>

#include "image/index-builder.h"
#include "image/page-map.h"
#include "util/bitmap.h"

constexpr uint32_t PAGE_COUNT = 3 * HALITE_SEGMENT_PAGES - 5;
constexpr uint32_t RECORD_SIZE = 100;

static GuestmemRamMap *create_ram_map(void)
{
    GuestmemRamMap *ram_map = guestmem_ram_map_new("test", 0);

    guestmem_ram_map_add_region(ram_map, "ram", PAGE_COUNT * GUESTMEM_PAGE_SIZE,
                                nullptr);
    return ram_map;
}

/* A segment with one or two pages, from the index @first_offset in it on. */
typedef struct SegmentSpec {
    uint32_t segment_index, first_offset;
    uint8_t kinds[2];
    uint32_t slots[2];
} SegmentSpec;

/* The header says: one block, two slots and one duplicate. */
static HaliteIndex *decode_index(const GuestmemRamMap *ram_map,
                                 const SegmentSpec *last_spec, GError **error)
{
    const SegmentSpec specs[] = { { 0, 7, { HALITE_PAGE_STORED }, { 1 } },
                                  *last_spec };
    const HaliteIndexHeader header = { 1, 2, 1 };
    const HaliteIndexBlockEntry entry = { RECORD_SIZE, 2 };
    g_autoptr(HalitePart) part =
        halite_machine_state_new_part(HALITE_RECORD_INDEX, ram_map);
    g_autoptr(HaliteCompressor) compressor =
        halite_compressor_new(HALITE_CODEC_ID_AUTO, 1, nullptr);
    g_autofree HaliteEncodedSegment *encoded =
        g_malloc(HALITE_ENCODED_SEGMENT_SIZE_MAX);
    HaliteHeader image_header;

    halite_header_init(&image_header, HALITE_CODEC_ID_AUTO);
    assert_true(halite_part_append(part, &header, sizeof(header), nullptr) &&
                halite_part_append(part, &entry, sizeof(entry), nullptr));
    for (size_t i = 0; i < G_N_ELEMENTS(specs); i++) {
        HaliteSegment segment = { .slots = { specs[i].slots[0],
                                             specs[i].slots[1] } };

        memcpy(segment.kinds + specs[i].first_offset, specs[i].kinds,
               sizeof(specs[i].kinds));
        encoded->segment_index = specs[i].segment_index;
        halite_segment_encode(encoded, &segment, compressor);
        assert_true(halite_part_append(
            part, encoded, halite_segment_get_encoded_size(encoded), nullptr));
    }
    return halite_index_decode(part, &image_header, ram_map, 0, RECORD_SIZE,
                               error);
}

static void test_page_map_decodes_only_what_is_used(void **state)
{
    const SegmentSpec spec = {
        2, 0, { HALITE_PAGE_DUPLICATE, HALITE_PAGE_STORED }, { 1, 0 }
    };
    g_autoptr(GuestmemRamMap) ram_map = create_ram_map();
    g_autoptr(HaliteIndex) index = decode_index(ram_map, &spec, nullptr);
    g_autoptr(HalitePageMap) map =
        halite_page_map_new(index, fixture_abort_on_fatal_error);

    assert_int_equal(halite_page_map_get_slot(map, 7), 1);
    assert_int_equal(halite_page_map_get_slot(map, HALITE_SEGMENT_PAGES),
                     HALITE_SLOT_NONE);
    assert_true(map->is_segment_pending[2]);
    assert_int_equal(index->slots->len, 0);

    /* A later fill must not undo a discard. */
    halite_page_map_set_slot(map, 2 * HALITE_SEGMENT_PAGES + 1,
                             HALITE_SLOT_NONE);
    assert_int_equal(halite_page_map_get_slot(map, 2 * HALITE_SEGMENT_PAGES),
                     1);
    assert_int_equal(
        halite_page_map_get_slot(map, 2 * HALITE_SEGMENT_PAGES + 1),
        HALITE_SLOT_NONE);

    assert_true(halite_index_build_lists(index, nullptr));
    assert_int_equal(halite_index_get_page(index, 0),
                     2 * HALITE_SEGMENT_PAGES + 1);
    assert_int_equal(halite_index_get_page(index, 1), 7);
    assert_int_equal(halite_index_get_duplicate(index, 0)->page,
                     2 * HALITE_SEGMENT_PAGES);
}

static void test_malformed_segments_are_rejected(void **state)
{
    constexpr uint8_t STORED = HALITE_PAGE_STORED;
    constexpr uint8_t DUPLICATE = HALITE_PAGE_DUPLICATE;
    static const struct {
        SegmentSpec spec;
        const char *message;
    } cases[] = {
        { { 0, 0, { STORED, DUPLICATE } }, "expected segment 1 to 3" },
        { { 4, 0, { STORED, DUPLICATE } }, "expected segment 1 to 3" },
        { { 2, 0, { STORED } }, "have 2 pages, expected 3" },
        { { 2, HALITE_SEGMENT_PAGES - 6, { STORED, DUPLICATE } },
          "page 6139 is in no RAM block" },
        { { 2, 0, { STORED, DUPLICATE }, { 0, 2 } },
          "has slot 2, expected less than 2" },
        { { 2, 0, { STORED, DUPLICATE }, { 1, 1 } }, "both stored in slot 1" },
        { { 2, 0, { DUPLICATE, DUPLICATE } }, "2 duplicates, expected 1" },
    };
    g_autoptr(GuestmemRamMap) ram_map = create_ram_map();

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = nullptr;
        g_autoptr(HaliteIndex) index =
            decode_index(ram_map, &cases[i].spec, &error);

        assert_false(index && halite_index_build_lists(index, &error));
        if (!strstr(error->message, cases[i].message)) {
            fail_msg("case %zu: '%s' lacks '%s'", i, error->message,
                     cases[i].message);
        }
    }
}

static void test_duplicates_of_written_pages_are_marked(void **state)
{
    /* A page, and its original */
    static const uint32_t added[][2] = { { 5000, 5000 }, { 3, 3 },
                                         { 70, 5000 },   { 6000, 5000 },
                                         { 64, 3 },      { 65, 3 } };
    g_autoptr(GuestmemRamMap) ram_map = create_ram_map();
    g_autofree uint64_t *candidates = halite_bitmap_new(ram_map->end_page);
    g_autofree uint64_t *written = halite_bitmap_new(ram_map->end_page);
    HaliteIndexBuilder *builder;

    halite_bitmap_set_range(candidates, 2, 100);
    halite_bitmap_set_range(candidates, 4999, PAGE_COUNT);
    builder = halite_index_builder_new(ram_map, candidates);
    for (size_t i = 0; i < G_N_ELEMENTS(added); i++) {
        halite_index_builder_add_page(builder, added[i][0], added[i][1]);
    }
    halite_bitmap_set(written, 5000); /* stored */
    halite_bitmap_set(written, 64);   /* a duplicate */
    halite_bitmap_set(written, 10);   /* zero */
    halite_bitmap_set(written, 0);    /* not a candidate */
    halite_index_builder_mark_duplicates(builder, written);
    assert_true(halite_bitmap_test(written, 70) &&
                halite_bitmap_test(written, 6000));
    assert_int_equal(halite_bitmap_count(written, ram_map->end_page), 6);
    halite_index_builder_free(builder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_page_map_decodes_only_what_is_used),
        cmocka_unit_test(test_malformed_segments_are_rejected),
        cmocka_unit_test(test_duplicates_of_written_pages_are_marked),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
