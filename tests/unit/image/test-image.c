/*
 * Images: round trips, damage, and failing writes
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/image/fixture.h"

#include <string.h>

#include "image/eager-load.h"
#include "image/repack.h"
#include "util/bitmap.h"

constexpr uint32_t PAGE_COUNT = 1501; /* ends within a memory block */
constexpr uint32_t SMALL_PAGE_COUNT = 5;

static void test_each_codec_round_trips(void **state)
{
    for (HaliteCodecId codec = 0; codec < HALITE_CODEC_COUNT; codec++) {
        g_autoptr(TestImage) image = fixture_create_image(PAGE_COUNT, codec);

        fixture_assert_image_loads(image, PAGE_COUNT);
        /* One page in eight is incompressible. */
        assert_true(image->bytes->len <
                    2 * PAGE_COUNT * GUESTMEM_PAGE_SIZE / 6);
    }
}

static void test_only_random_data_skips_compression(void **state)
{
    g_autoptr(HaliteCompressor) compressor =
        halite_compressor_new(HALITE_CODEC_ID_ZSTD, 1, nullptr);
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    uint8_t random_data[HALITE_MEMORY_BLOCK_SIZE],
        data[HALITE_MEMORY_BLOCK_SIZE], compressed[HALITE_MEMORY_BLOCK_SIZE];

    for (size_t i = 0; i < HALITE_MEMORY_BLOCK_SIZE; i++) {
        random_data[i] = g_rand_int(rand);
    }
    assert_int_equal(halite_compress(compressor, compressed, random_data,
                                     HALITE_MEMORY_BLOCK_SIZE),
                     HALITE_MEMORY_BLOCK_SIZE);
    assert_memory_equal(compressed, random_data, HALITE_MEMORY_BLOCK_SIZE);

    /* A sixteenth of zeros anywhere, or a page that repeats */
    for (size_t offset = 0; offset < HALITE_MEMORY_BLOCK_SIZE - 512;
         offset += 100) {
        memcpy(data, random_data, HALITE_MEMORY_BLOCK_SIZE);
        memset(data + offset, 0, 512);
        assert_true(halite_compress(compressor, compressed, data,
                                    HALITE_MEMORY_BLOCK_SIZE) <
                    HALITE_MEMORY_BLOCK_SIZE);
    }
    memcpy(mempcpy(data, random_data, GUESTMEM_PAGE_SIZE), random_data,
           GUESTMEM_PAGE_SIZE);
    assert_true(halite_compress(compressor, compressed, data,
                                HALITE_MEMORY_BLOCK_SIZE) <
                GUESTMEM_PAGE_SIZE + 100);
}

static void test_save_leaves_untouched_pages_unallocated(void **state)
{
    GuestmemRamMap *ram = fixture_ram_new(1 << 20);
    g_autofree uint64_t *touched = halite_bitmap_new(ram->end_page);
    g_autoptr(TestImage) image = fixture_image_new();
    HaliteProgress progress = { 0 };
    g_auto(HaliteSave) save;

    fixture_save_init(&save, ram, fixture_create_sink(image, 0), &progress);
    assert_true(fixture_save_run(&save, nullptr));
    GUESTMEM_FOREACH_REGION(region, ram) {
        guestmem_host_mark_touched(&region->host, touched, region->first_page);
    }
    assert_int_equal(halite_bitmap_count(touched, ram->end_page), 0);
    assert_true(image->bytes->len < 1024);
    fixture_ram_free(ram);
}

/* Read the tail as a lazy load does, and then load eagerly. */
static bool try_load(const char *bytes, size_t size, const GuestmemRamMap *ram)
{
    HaliteReader *reader = fixture_reader_new(bytes, size);
    g_autoptr(HaliteIndex) index = nullptr;
    g_autoptr(GError) error = nullptr;
    HaliteProgress progress = { 0 };
    bool ok = halite_reader_read_head(reader, &error);

    if (ok && !fixture_bind_ram(reader, ram)) {
        fixture_reader_free(reader);
        return false;
    }
    index = ok ? halite_reader_seek_tail(reader, nullptr) : nullptr;
    ok = ok && halite_eager_load_blocking(reader, &progress, &error);
    assert_true(ok ? index && !error : error->code != HALITE_ERROR_SYSTEM);
    fixture_reader_free(reader);
    return ok;
}

static void test_truncation_and_bit_flips_are_detected(void **state)
{
    g_autoptr(TestImage) image =
        fixture_create_image(SMALL_PAGE_COUNT, HALITE_CODEC_ID_ZSTD);
    GuestmemRamMap *ram = fixture_ram_new(SMALL_PAGE_COUNT);
    GString *bytes = image->bytes;

    assert_true(try_load(bytes->str, bytes->len, ram));
    /* Each byte of the head and the tail, and some of the pages between. */
    for (size_t offset = 0; offset < bytes->len;
         offset += offset > 300 && offset + 400 < bytes->len ? 61 : 1) {
        assert_false(try_load(bytes->str, offset, ram));
        bytes->str[offset] ^= 1 << offset % 8;
        assert_false(try_load(bytes->str, bytes->len, ram));
        bytes->str[offset] ^= 1 << offset % 8;
    }
    fixture_ram_free(ram);
}

/* A crafted image can have valid checksums. */
static void test_corruption_with_valid_checksums_stays_in_bounds(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    GuestmemRamMap *ram = fixture_ram_new(SMALL_PAGE_COUNT);
    unsigned rejected_count = 0;

    for (HaliteCodecId codec = 0; codec < HALITE_CODEC_COUNT; codec++) {
        g_autoptr(TestImage) image =
            fixture_create_image(SMALL_PAGE_COUNT, codec);
        size_t size = image->bytes->len;

        for (unsigned iteration = 0; iteration < 100; iteration++) {
            for (size_t offset = sizeof(HaliteHeader), length; offset < size;
                 offset += length) {
                g_autofree char *copy = g_memdup2(image->bytes->str, size);
                HaliteRecord *record = (HaliteRecord *)(copy + offset);

                length = record->length;
                copy[offset + g_rand_int_range(random, 12, MIN(length, 72))] =
                    g_rand_boolean(random) ? g_rand_int(random) : 0xff;
                halite_record_set_checksum(record, (HaliteHeader *)copy,
                                           offset);
                rejected_count += !try_load(copy, size, ram);
            }
        }
    }
    assert_true(rejected_count > 1000);
    fixture_ram_free(ram);
}

static void test_each_write_error_is_reported(void **state)
{
    GuestmemRamMap *ram = fixture_ram_new(2 * PAGE_COUNT);
    int write_count = 0;

    fixture_fill_ram(ram);
    for (bool ok = false; !ok; write_count++) {
        g_autoptr(TestImage) image = fixture_image_new();
        g_autoptr(GError) error = nullptr;
        HaliteProgress progress = { 0 };
        g_auto(HaliteSave) save;

        image->remaining_write_count = write_count;
        fixture_save_init(&save, ram, fixture_create_sink(image, 0), &progress);
        ok = fixture_save_run(&save, &error);
        assert_true(ok ? image->remaining_write_count == 0
                       : g_str_equal(error->message, "injected write error"));
    }
    assert_true(write_count > 3);
    fixture_ram_free(ram);
}

static void test_repack_reorders_pages_and_preserves_content(void **state)
{
    g_autoptr(TestImage) image =
        fixture_create_image(PAGE_COUNT, HALITE_CODEC_ID_LZ4);
    g_autoptr(GArray) traced_order = halite_order_new();

    for (uint32_t page = 1000; page > 900; page -= 2) {
        halite_order_add(traced_order, page);
    }
    for (HaliteRepackOrder repack_order = 0;
         repack_order <= HALITE_REPACK_ORDER_RANDOM; repack_order++) {
        HaliteReader *reader =
            fixture_reader_new(image->bytes->str, image->bytes->len);
        g_autoptr(TestImage) out = fixture_image_new();
        HaliteSink sink = fixture_create_sink(out, HALITE_CODEC_ID_ZSTD);
        g_autoptr(GArray) actual_order = halite_order_new();
        g_autoptr(HaliteIndex) input_index = nullptr, output_index = nullptr;
        HaliteProgress progress = { 0 };

        assert_true(halite_reader_read_head(reader, nullptr));
        input_index = halite_reader_seek_tail(reader, nullptr);
        assert_true(halite_repack_blocking(reader, input_index, traced_order,
                                           repack_order, &sink, &progress,
                                           nullptr));
        fixture_reader_free(reader);
        fixture_assert_image_loads(out, PAGE_COUNT);

        reader = fixture_reader_new(out->bytes->str, out->bytes->len);
        assert_true(halite_reader_read_head(reader, nullptr));
        output_index = halite_reader_seek_tail(reader, nullptr);
        halite_order_add_tier(actual_order, output_index, HALITE_TIER_TRACED);
        assert_in_range(actual_order->len, 25, 101);
        assert_in_range(halite_order_get_page(actual_order, 0), 990, 1001);
        assert_in_range(
            halite_order_get_page(actual_order, actual_order->len - 2), 902,
            912);
        fixture_reader_free(reader);
    }
}

static void test_page_order_is_translated_by_region_name(void **state)
{
    g_autoptr(GuestmemRamMap) old_ram_map = guestmem_ram_map_new("a", 0);
    g_autoptr(GuestmemRamMap) new_ram_map = guestmem_ram_map_new("b", 0);
    g_autoptr(GArray) old_order = halite_order_new(),
                      new_order = halite_order_new();
    const uint32_t pages[] = { 1, 512, HALITE_ORDER_BLOCK_BOUNDARY, 1024,
                               1026 };
    const uint32_t expected[] = { 513, HALITE_ORDER_BLOCK_BOUNDARY, 0 };

    guestmem_ram_map_add_region(old_ram_map, "moved", 2 * GUESTMEM_PAGE_SIZE,
                                nullptr);
    guestmem_ram_map_add_region(old_ram_map, "unplugged",
                                2 * GUESTMEM_PAGE_SIZE, nullptr);
    guestmem_ram_map_add_region(old_ram_map, "shrunk", 3 * GUESTMEM_PAGE_SIZE,
                                nullptr);
    guestmem_ram_map_add_region(new_ram_map, "shrunk", 2 * GUESTMEM_PAGE_SIZE,
                                nullptr);
    guestmem_ram_map_add_region(new_ram_map, "moved", 2 * GUESTMEM_PAGE_SIZE,
                                nullptr);
    g_array_append_vals(old_order, pages, G_N_ELEMENTS(pages));
    halite_order_add_translated(new_order, new_ram_map, old_order, old_ram_map);
    assert_int_equal(new_order->len, G_N_ELEMENTS(expected));
    assert_memory_equal(new_order->data, expected, sizeof(expected));
}

static void test_bitmap_ranges(void **state)
{
    for (unsigned start = 0; start < 140; start++) {
        for (unsigned end = start; end < 200; end++) {
            uint64_t bitmap[4] = { 0 };

            halite_bitmap_set_range(bitmap, start, end);
            assert_int_equal(halite_bitmap_count(bitmap, 200), end - start);
            assert_int_equal(halite_bitmap_find_next(bitmap, 0, end), start);
            assert_int_equal(halite_bitmap_find_next(bitmap, end, 256), 256);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_codec_round_trips),
        cmocka_unit_test(test_only_random_data_skips_compression),
        cmocka_unit_test(test_save_leaves_untouched_pages_unallocated),
        cmocka_unit_test(test_truncation_and_bit_flips_are_detected),
        cmocka_unit_test(test_corruption_with_valid_checksums_stays_in_bounds),
        cmocka_unit_test(test_each_write_error_is_reported),
        cmocka_unit_test(test_repack_reorders_pages_and_preserves_content),
        cmocka_unit_test(test_page_order_is_translated_by_region_name),
        cmocka_unit_test(test_bitmap_ranges),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
