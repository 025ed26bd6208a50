/*
 * The image reader: sources, libvirt save files, block reads and the page map
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/image/fixture.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "image/libvirt-header.h"
#include "image/page-map.h"
#include "image/scan.h"
#include "util/buffer.h"

constexpr uint32_t PAGE_COUNT = 301;
constexpr uint32_t XML_SIZE = 70001;
constexpr uint64_t DATA_OFFSET = sizeof(HaliteLibvirtHeader) + XML_SIZE;

/* A file with given content, and a source named "test.img" that reads it */
typedef struct TestFile {
    FILE *stream;
    HaliteSource *source;
} TestFile;

static ssize_t read_stream(void *stream, void *data, size_t size,
                           GError **error)
{
    return fread(data, 1, size, stream);
}

static TestFile create_file(const GString *content, bool seekable)
{
    int fd = memfd_create("image", 0);
    FILE *stream = fdopen(fd, "r");

    assert_int_equal(pwrite(fd, content->str, content->len, 0), content->len);
    return (TestFile){
        stream,
        seekable ? halite_source_new_file(fd, "test.img")
                 : halite_source_new_stream(read_stream, stream, "test.img"),
    };
}

static void clear_file(TestFile *file)
{
    halite_source_unref(file->source);
    g_clear_pointer(&file->stream, fclose);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TestFile, clear_file)

static GString *create_image(void)
{
    g_autoptr(TestImage) image =
        fixture_create_image(PAGE_COUNT, HALITE_CODEC_ID_LZ4);

    return g_string_new_len(image->bytes->str, image->bytes->len);
}

static GString *prepend_libvirt_header(GString *data)
{
    g_autofree HaliteLibvirtHeader *header = g_malloc0(DATA_OFFSET);

    *header = (HaliteLibvirtHeader){ HALITE_LIBVIRT_MAGIC,
                                     HALITE_LIBVIRT_VERSION, XML_SIZE };
    return g_string_prepend_len(data, (char *)header, DATA_OFFSET);
}

static void assert_error_contains(const GError *error, const char *expected)
{
    assert_non_null(error);
    if (!strstr(error->message, expected)) {
        fail_msg("expected '%s' in '%s'", expected, error->message);
    }
}

static bool check_page(void *opaque, uint32_t slot, uint32_t page,
                       const uint8_t *content, GError **error)
{
    uint8_t expected[GUESTMEM_PAGE_SIZE];

    fixture_generate_page(expected, page, 0);
    return !memcmp(content, expected, sizeof(expected)) ||
           halite_fail_damaged(error, "page %u has the wrong content", page);
}

static void assert_scan_succeeds(const GString *content, uint64_t offset,
                                 uint64_t expected_base)
{
    for (int seekable = 0; seekable <= 1; seekable++) {
        g_auto(TestFile) file = create_file(content, seekable);
        g_autoptr(HaliteReader) reader = halite_reader_new(file.source, offset);
        g_autoptr(HaliteIndex) index = nullptr;
        HaliteProgress progress = { 0 };

        assert_true(!seekable ||
                    halite_reader_probe(file.source, offset, nullptr));
        assert_true(halite_reader_read_head(reader, nullptr));
        assert_int_equal(reader->base, expected_base);
        index = halite_scan_blocking(reader, check_page, nullptr, &progress,
                                     nullptr);
        assert_non_null(index);
        assert_int_equal(reader->base + reader->size, content->len);
    }
}

static void test_image_is_located_in_files_and_streams(void **state)
{
    g_autoptr(GString) content = create_image();

    assert_scan_succeeds(content, 0, 0);
    prepend_libvirt_header(content);
    assert_scan_succeeds(content, 0, DATA_OFFSET);
    assert_scan_succeeds(content, DATA_OFFSET, DATA_OFFSET);
    g_string_prepend(content, "12345");
    assert_scan_succeeds(content, 5, 5 + DATA_OFFSET);
}

static void test_invalid_libvirt_save_file_is_rejected(void **state)
{
    static const struct {
        size_t offset;
        const char *patch; /* NULL to truncate at @offset */
        const char *expected;
    } cases[] = {
        { DATA_OFFSET, "QEVM", "stock QEMU's format (raw)" },
        { DATA_OFFSET, "junk", "not a Halite image" },
        { 12, "Part", "did not finish" },
        { 16, "\3", "unknown version 3" },
        { 20, "\xff\xff\xff\xff", "wrong sizes" },
        { 28, "\1", "stock QEMU's format (gzip)" },
        { 28, "\x63", "format 99" },
        { 20, nullptr, "after 20 of 92 bytes" },
        { 60, nullptr, "after 60 of 92 bytes" },
        { 1000, nullptr, "truncated" },
    };
    g_autoptr(GString) valid = prepend_libvirt_header(create_image());

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GString) content = g_string_new_len(valid->str, valid->len);

        if (cases[i].patch) {
            g_string_overwrite(content, cases[i].offset, cases[i].patch);
        } else {
            g_string_truncate(content, cases[i].offset);
        }
        for (int seekable = 0; seekable <= 1; seekable++) {
            g_auto(TestFile) file = create_file(content, seekable);
            g_autoptr(HaliteReader) reader = halite_reader_new(file.source, 0);
            g_autoptr(GError) error = nullptr;

            assert_false(seekable &&
                         halite_reader_probe(file.source, 0, &error));
            assert_null(error);
            assert_false(halite_reader_read_head(reader, &error));
            assert_error_contains(error, cases[i].expected);
            assert_error_contains(error, "'test.img'");
        }
    }
}

static void test_page_map_locates_each_page_in_pinned_file(void **state)
{
    g_autoptr(GString) content = prepend_libvirt_header(create_image());
    g_auto(TestFile) file = create_file(content, true);
    g_autoptr(HaliteReader) reader = halite_reader_new(file.source, 0);
    g_autoptr(HaliteBuffer) record = halite_buffer_new(HALITE_RECORD_SIZE_MAX);
    g_autoptr(HaliteIndex) index = nullptr;
    g_autoptr(HalitePageMap) map = nullptr;
    g_autoptr(HaliteCompressor) compressor = nullptr;
    uint32_t found_count = 0;

    assert_true(halite_reader_read_head(reader, nullptr));
    index = halite_reader_seek_tail(reader, nullptr);
    assert_true(index && index->duplicates->len);
    map = halite_page_map_new(index, nullptr);
    compressor = halite_compressor_new(reader->header.codec, 0,
                                       reader->machine.dictionary);
    assert_true(halite_source_pin(file.source, content->len, nullptr));
    g_clear_pointer(&file.stream, fclose);

    for (uint32_t page = 0; page < map->page_count + 10; page++) {
        uint8_t pages[HALITE_MEMORY_BLOCK_PAGES][GUESTMEM_PAGE_SIZE];
        const HaliteMemoryBlock *memory_block;
        HalitePageLocation location;
        HaliteBlock block;

        if (!halite_page_map_find(map, page, &location)) {
            assert_true(
                !guestmem_ram_map_find_by_page(reader->machine.ram_map, page) ||
                check_page(nullptr, 0, page, guestmem_zero_page, nullptr));
            continue;
        }
        assert_true(halite_reader_read_block(
            reader, index, location.block_index, record, &block, nullptr));
        memory_block = halite_block_find(&block, &location.index_in_block);
        assert_true(halite_decompress(
            compressor, pages[0], memory_block->page_count * GUESTMEM_PAGE_SIZE,
            memory_block->compressed, memory_block->compressed_size, nullptr));
        assert_true(check_page(nullptr, 0, page, pages[location.index_in_block],
                               nullptr));
        found_count++;
    }
    assert_int_equal(found_count, index->slots->len + index->duplicates->len);
}

static void test_block_errors_name_path_and_offset(void **state)
{
    g_autoptr(GString) content = prepend_libvirt_header(create_image());
    g_auto(TestFile) file = create_file(content, true);
    g_autoptr(HaliteReader) reader = halite_reader_new(file.source, 0);
    g_autoptr(HaliteBuffer) record = halite_buffer_new(HALITE_RECORD_SIZE_MAX);
    g_autoptr(HaliteIndex) index = nullptr;
    g_autoptr(GError) checksum_error = nullptr, truncation_error = nullptr;
    g_autofree char *expected = nullptr;
    HaliteBlock block;
    size_t offset;

    assert_true(halite_reader_read_head(reader, nullptr));
    index = halite_reader_seek_tail(reader, nullptr);
    offset = halite_index_get_block(index, 1)->offset;
    expected = g_strdup_printf("at byte %zu", offset);

    assert_int_equal(
        pwrite(file.source->fd, "damaged!", 8, DATA_OFFSET + offset), 8);
    assert_false(halite_reader_read_block(reader, index, 1, record, &block,
                                          &checksum_error));
    assert_error_contains(checksum_error, "wrong checksum");
    assert_error_contains(checksum_error, expected);
    assert_error_contains(checksum_error,
                          "(image 'test.img' at file offset 70093)");

    assert_int_equal(ftruncate(file.source->fd, DATA_OFFSET + offset), 0);
    assert_false(halite_reader_read_block(reader, index, 1, record, &block,
                                          &truncation_error));
    assert_error_contains(truncation_error, "truncated while in use");
    assert_error_contains(truncation_error, expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_image_is_located_in_files_and_streams),
        cmocka_unit_test(test_invalid_libvirt_save_file_is_rejected),
        cmocka_unit_test(test_page_map_locates_each_page_in_pinned_file),
        cmocka_unit_test(test_block_errors_name_path_and_offset),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
