/*
 * Parts stay compressed in memory, and read back exactly
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/image/fixture.h"

#include <string.h>

#include "util/headroom.h"

static void test_appends_of_any_size_read_back(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    for (unsigned iteration = 0; iteration < 12; iteration++) {
        size_t size = iteration < 4 ? iteration * HALITE_PART_RECORD_MAX
                                    : g_rand_int_range(random, 1, 1 << 20);
        g_autoptr(HalitePart) part = halite_part_new("the part", size);
        g_autofree uint8_t *expected = g_malloc(size + 1);
        g_autofree uint8_t *actual = g_malloc(size + 100000);
        g_autoptr(HalitePartReader) reader = nullptr;
        g_autoptr(GError) error = nullptr;
        size_t offset, chunk_size;

        for (offset = 0; offset < size; offset++) {
            expected[offset] = offset / 100000 % 2 ? 7 : g_rand_int(random);
        }
        for (offset = 0; offset < size; offset += chunk_size) {
            chunk_size = g_rand_int_range(random, 0, 100000);
            chunk_size = MIN(chunk_size, size - offset);
            assert_true(halite_part_append(part, expected + offset, chunk_size,
                                           nullptr));
        }
        assert_false(halite_part_append(part, expected, 1, &error));
        assert_non_null(strstr(error->message, "the part is larger"));
        assert_int_equal(halite_part_get_size(part), size);

        reader = halite_part_reader_new(part);
        for (offset = 0; (chunk_size = halite_part_read(
                              reader, actual + offset,
                              g_rand_int_range(random, 1, 100000)));) {
            offset += chunk_size;
        }
        assert_int_equal(offset, size);
        assert_memory_equal(actual, expected, size);
    }
}

static void test_large_device_state_stays_compressed(void **state)
{
    const uint64_t state_size = 512 << 20;
    GuestmemRamMap *ram = fixture_ram_new(5);
    g_autoptr(TestImage) image = fixture_image_new();
    g_autoptr(HaliteIndex) index = nullptr;
    HaliteProgress progress = { 0 };
    uint64_t rss_before = halite_get_process_rss();
    g_auto(HaliteSave) save;
    HaliteReader *reader;

    fixture_save_init(&save, ram,
                      fixture_create_sink(image, HALITE_CODEC_ID_ZSTD),
                      &progress);
    for (uint64_t size = 0; size < state_size; size += GUESTMEM_PAGE_SIZE) {
        assert_true(halite_part_append(save.machine.devices, guestmem_zero_page,
                                       GUESTMEM_PAGE_SIZE, nullptr));
    }
    assert_true(fixture_save_run(&save, nullptr));
    reader = fixture_reader_new(image->bytes->str, image->bytes->len);
    assert_true(halite_reader_read_head(reader, nullptr));
    index = halite_reader_seek_tail(reader, nullptr);
    assert_non_null(index);
    assert_int_equal(halite_part_get_size(reader->machine.devices),
                     strlen(FIXTURE_DEVICE_STATE) + state_size);
    assert_in_range(halite_get_process_rss(), 0, rss_before + state_size / 8);
    fixture_reader_free(reader);
    fixture_ram_free(ram);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_appends_of_any_size_read_back),
        cmocka_unit_test(test_large_device_state_stays_compressed),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
