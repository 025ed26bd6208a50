/*
 * The stages of the save pipeline: duplicate search, codec choice and output
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/image/fixture.h"

#include <string.h>

#include "image/batch.h"
#include "util/buffer.h"
#include "util/thread.h"

constexpr uint32_t PAGE_COUNT = 1024;
constexpr unsigned THREAD_COUNT = 24;

typedef struct DedupFixture {
    HaliteDedup *dedup;
    _Atomic unsigned started_count;
    HaliteDedupQuery queries[THREAD_COUNT];
} DedupFixture;

/* The calls start in the reverse of their sequence. */
static void *run_dedup_thread(void *opaque)
{
    DedupFixture *fixture = opaque;
    unsigned sequence = THREAD_COUNT - ++fixture->started_count;

    fixture->queries[sequence].page = sequence;
    halite_dedup_find_blocking(fixture->dedup, sequence,
                               &fixture->queries[sequence], 1);
    return nullptr;
}

static void test_original_is_first_in_sequence(void **state)
{
    GuestmemRamMap *ram = fixture_ram_new(PAGE_COUNT);
    DedupFixture fixture = { halite_dedup_new(ram, PAGE_COUNT) };
    HaliteDedupQuery later[] = { { GUESTMEM_CHUNK_PAGES },
                                 { GUESTMEM_CHUNK_PAGES + 1 } };
    HaliteThreads threads;

    for (uint32_t page = 0; page < PAGE_COUNT; page++) {
        *guestmem_ram_map_get_host(ram, page) =
            page < THREAD_COUNT ? page % 3 : 1;
    }
    halite_threads_start(&threads, THREAD_COUNT, "dedup", run_dedup_thread,
                         &fixture);
    halite_threads_join(&threads);
    for (uint32_t page = 0; page < THREAD_COUNT; page++) {
        assert_int_equal(fixture.queries[page].original,
                         page % 3 ?: HALITE_DEDUP_ZERO);
    }

    halite_dedup_release_chunk(fixture.dedup, 0);
    halite_dedup_find_blocking(fixture.dedup, THREAD_COUNT, later, 2);
    assert_int_equal(later[0].original, later[0].page);
    assert_int_equal(later[1].original, later[0].page);

    /* The hash matches, but the content no longer does. */
    *guestmem_ram_map_get_host(ram, later[0].page) = 7;
    later[1].page++;
    halite_dedup_find_blocking(fixture.dedup, THREAD_COUNT + 1, &later[1], 1);
    assert_int_equal(later[1].original, later[1].page);
    halite_dedup_free(fixture.dedup);
    fixture_ram_free(ram);
}

static void append_bytes(HaliteOutput *output, const uint8_t *data, size_t size)
{
    memcpy(halite_output_reserve_blocking(output, nullptr), data, size);
    halite_output_commit(output, size);
}

typedef struct RecordingSink {
    GByteArray *bytes;
    uint64_t file_offset;
    unsigned write_count, unaligned_count;
} RecordingSink;

static bool record_write(void *opaque, const void *data, size_t size,
                         GError **error)
{
    RecordingSink *sink = opaque;

    sink->write_count++;
    sink->unaligned_count +=
        ((sink->file_offset + sink->bytes->len) | (uintptr_t)data | size) %
            GUESTMEM_PAGE_SIZE !=
        0;
    g_byte_array_append(sink->bytes, data, size);
    return true;
}

static void test_output_is_complete_and_aligned(void **state)
{
    const uint64_t file_offsets[] = { 0, 1, 4095, 8192, 10001 };
    constexpr size_t SIZE = 5 * HALITE_OUTPUT_CAPACITY_MIN + 77;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree uint8_t *expected = g_malloc(SIZE);

    for (size_t i = 0; i < SIZE; i++) {
        expected[i] = i * 2654435761U >> 24;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(file_offsets); i++) {
        RecordingSink recording = { g_byte_array_new(), file_offsets[i] };
        HaliteSink sink = { record_write, &recording,
                            .file_offset = file_offsets[i] };
        HaliteOutput *output =
            halite_output_new(&sink, HALITE_OUTPUT_CAPACITY_MIN);

        for (size_t offset = 0, size; offset < SIZE; offset += size) {
            size = g_rand_int_range(random, 1, HALITE_RECORD_SIZE_MAX + 1);
            size = MIN(size, SIZE - offset);
            append_bytes(output, expected + offset, size);
        }
        assert_true(halite_output_flush_blocking(output, nullptr));
        halite_output_free(output);
        assert_int_equal(recording.bytes->len, SIZE);
        assert_int_equal(memcmp(recording.bytes->data, expected, SIZE), 0);
        assert_true(recording.write_count > 20);
        assert_int_equal(recording.unaligned_count,
                         file_offsets[i] % GUESTMEM_PAGE_SIZE ? 2 : 1);
        g_byte_array_unref(recording.bytes);
    }
}

static bool sync_nothing(void *opaque, GError **error)
{
    return true;
}

static bool fail_sync(void *opaque, GError **error)
{
    return halite_fail(error, HALITE_ERROR_SYSTEM, "injected sync error");
}

/* Append up to @size bytes, waiting for the write thread after each record. */
static void append_slowly(HaliteOutput *output, size_t size, GError **error)
{
    while (halite_output_get_offset(output) < size &&
           halite_output_reserve_blocking(output, error)) {
        halite_output_commit(output, HALITE_RECORD_SIZE_MAX);
        while (halite_output_get_backlog(output) > 10 &&
               halite_output_reserve_blocking(output, nullptr)) {
            g_usleep(100);
        }
    }
}

static void test_idle_output_syncs_and_reports_the_error(void **state)
{
    g_autoptr(TestImage) image = fixture_image_new();
    g_autoptr(GError) error = nullptr;
    HaliteSink sink = fixture_create_sink(image, 0);
    HaliteOutput *output;

    sink.sync_cb = sync_nothing;
    output = halite_output_new(&sink, HALITE_OUTPUT_CAPACITY_MIN);
    append_slowly(output, (size_t)10 * HALITE_OUTPUT_CAPACITY_MIN, nullptr);
    assert_true(halite_output_flush_blocking(output, nullptr));
    assert_true(halite_output_get_unsynced(output) < 100);
    halite_output_free(output);

    sink.sync_cb = fail_sync;
    output = halite_output_new(&sink, HALITE_OUTPUT_CAPACITY_MIN);
    append_slowly(output, (size_t)10 * HALITE_OUTPUT_CAPACITY_MIN, nullptr);
    assert_false(halite_output_flush_blocking(output, &error));
    assert_string_equal(error->message, "injected sync error");
    halite_output_free(output);
}

typedef enum Encoding {
    ENCODING_NONE,
    ENCODING_LZ4,
    ENCODING_ZSTD
} Encoding;

typedef struct CodecCase {
    HaliteCodecId codec;
    int level;
    bool can_sync;
    HaliteTier tier;
    unsigned backlog_mib; /* of 20 */
    Encoding expected;
} CodecCase;

/* Return how a compressible page is stored behind a stalled sink. */
static Encoding encode_page(const CodecCase *test_case)
{
    static const uint8_t record[HALITE_RECORD_SIZE_MAX];
    HaliteMachineState machine = { fixture_ram_new(PAGE_COUNT) };
    g_autoptr(TestImage) image = fixture_image_new();
    g_autoptr(HaliteBuffer) buffer = halite_buffer_new(sizeof(HaliteBatch));
    HaliteBatch *batch = buffer;
    HaliteSink sink = fixture_create_sink(image, test_case->codec);
    HaliteDedup *dedup = halite_dedup_new(machine.ram_map, 1);
    g_autoptr(HaliteCompressor) compressor =
        halite_compressor_new(test_case->codec, 0, nullptr);
    uint8_t content[GUESTMEM_PAGE_SIZE];
    HaliteBatchEncoder *encoder;
    HaliteOutput *output;

    sink.level = test_case->level;
    sink.sync_cb = test_case->can_sync ? sync_nothing : nullptr;
    image->is_stalled = true;
    output = halite_output_new(&sink, (size_t)20 << 20);
    while (halite_output_get_offset(output) >> 20 < test_case->backlog_mib) {
        append_bytes(output, record, sizeof(record));
    }
    memset(guestmem_ram_map_get_host(machine.ram_map, 0), 1, 100);
    batch->tier = test_case->tier;
    batch->page_count = 1;
    encoder = halite_batch_encoder_new(&machine, &sink, dedup, output);
    halite_batch_encode_blocking(encoder, batch);
    assert_true(halite_memory_block_decompress(batch->memory_blocks, compressor,
                                               content, nullptr));
    assert_memory_equal(content, guestmem_ram_map_get_host(machine.ram_map, 0),
                        sizeof(content));

    image->is_stalled = false;
    halite_batch_encoder_free(encoder);
    halite_output_free(output);
    halite_dedup_free(dedup);
    fixture_ram_free(machine.ram_map);
    if (batch->memory_blocks->compressed_size == GUESTMEM_PAGE_SIZE) {
        return ENCODING_NONE;
    }
    return batch->memory_blocks->is_lz4 ? ENCODING_LZ4 : ENCODING_ZSTD;
}

static void test_auto_codec_follows_the_backlog(void **state)
{
    static const CodecCase cases[] = {
        { HALITE_CODEC_ID_AUTO, 1, true, HALITE_TIER_MAPPED, 4, ENCODING_NONE },
        { HALITE_CODEC_ID_AUTO, 1, true, HALITE_TIER_MAPPED, 8, ENCODING_LZ4 },
        { HALITE_CODEC_ID_AUTO, 1, true, HALITE_TIER_MAPPED, 16,
          ENCODING_ZSTD },
        { HALITE_CODEC_ID_AUTO, 1, false, HALITE_TIER_MAPPED, 4, ENCODING_LZ4 },
        { HALITE_CODEC_ID_AUTO, 1, false, HALITE_TIER_MAPPED, 16,
          ENCODING_ZSTD },
        { HALITE_CODEC_ID_AUTO, 1, true, HALITE_TIER_MAPPED, 1, ENCODING_ZSTD },
        { HALITE_CODEC_ID_AUTO, 1, true, HALITE_TIER_TRACED, 4, ENCODING_ZSTD },
        { HALITE_CODEC_ID_AUTO, 2, true, HALITE_TIER_MAPPED, 4, ENCODING_ZSTD },
        { HALITE_CODEC_ID_ZSTD, 1, true, HALITE_TIER_MAPPED, 4, ENCODING_ZSTD },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Encoding actual = encode_page(&cases[i]);

        if (actual != cases[i].expected) {
            fail_msg("case %zu has encoding %d, expected %d", i, actual,
                     cases[i].expected);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_original_is_first_in_sequence),
        cmocka_unit_test(test_output_is_complete_and_aligned),
        cmocka_unit_test(test_idle_output_syncs_and_reports_the_error),
        cmocka_unit_test(test_auto_codec_follows_the_backlog),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
