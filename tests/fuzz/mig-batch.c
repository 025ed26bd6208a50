/*
 * Fuzz MiG's decoder with arbitrary uncompressed sections
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include "migrate-mig/codec/decoder.h"
#include "tests/unit/migrate-mig/fixture.h"

/*
 * The input is a sequence of batches: a byte with the wrap flag, and then the
 * sections, each terminated by @separator.
 */
static const char separator[] = { 0xf1, 0xe2, 0xd3 };

static void append_batch(GString *seed, HmigCompressor *compressor,
                         const GString *frame)
{
    const uint8_t *payload = ((HmigFrame *)frame->str)->payload;
    HmigReader reader = { payload + 1, (uint8_t *)frame->str + frame->len };
    g_autoptr(HmigBatch) batch = fixture_new_batch();

    if (*payload == HMIG_FRAME_BATCH &&
        hmig_batch_decompress(batch, compressor, reader, nullptr)) {
        g_string_append_c(seed, batch->wraps);
        for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
            g_string_append_len(seed, (char *)batch->sections[i].data,
                                batch->sections[i].len);
            g_string_append_len(seed, separator, sizeof(separator));
        }
    }
}

void fuzz_generate_seeds(void)
{
    g_autoptr(Fixture) fixture =
        fixture_new_recorded(FIXTURE_FUZZ_PAGE_COUNT, 1);
    g_autoptr(GPtrArray) frames =
        fixture_split_frames(fixture->stream->str, fixture->stream->len);
    g_autoptr(GString) seed = g_string_new(nullptr);
    HmigCompressor *compressor = fixture_new_compressor();

    for (unsigned i = 0; i < frames->len; i++) {
        append_batch(seed, compressor, frames->pdata[i]);
    }
    fuzz_add_seed(seed->str, seed->len);
    hmig_compressor_free(compressor);
}

static GString *build_next_frame(HmigReader *input, HmigCompressor *compressor)
{
    g_autoptr(HmigBatch) batch = fixture_new_batch();

    batch->wraps = *input->next++ & 1;
    for (int i = 0; i < HMIG_SECTION_COUNT; i++) {
        const uint8_t *end = memmem(input->next, input->end - input->next,
                                    separator, sizeof(separator));
        size_t size = (end ?: input->end) - input->next;

        hmig_put_bytes(&batch->sections[i], input->next,
                       MIN(size, batch->sections[i].capacity));
        input->next = end ? end + sizeof(separator) : input->end;
    }
    return fixture_compress_batch(batch, compressor, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Fixture) fixture =
        fixture_new(FIXTURE_FUZZ_PAGE_COUNT, FIXTURE_RECORDING_SEED);
    g_autoptr(GArray) rejections =
        g_array_new(false, false, sizeof(HmigRejection));
    HmigHello hello = { HMIG_FRAME_HELLO, FIXTURE_FUZZ_PAGE_COUNT,
                        HMIG_SLOTS_MIN };
    HmigGuest guest = fixture_get_guest(&fixture->destination);
    HmigDecoder *decoder = hmig_decoder_new(&guest, &hello, nullptr);
    HmigCompressor *compressor = fixture_new_compressor();
    bool should_continue = true;

    for (HmigReader input = { data, data + size };
         should_continue && input.next < input.end;) {
        g_autoptr(GString) frame = build_next_frame(&input, compressor);
        const uint8_t *start = (uint8_t *)frame->str;
        HmigReader payload = { start + sizeof(HmigFrame) + 1,
                               start + frame->len };
        g_autoptr(GError) error = nullptr;

        /* A malicious source would send the correct checksum. */
        should_continue =
            hmig_decoder_decode_batch(decoder, payload, rejections, &error) ||
            strstr(error->message, "wrong content checksum");
    }
    hmig_compressor_free(compressor);
    hmig_decoder_free(decoder);
    return 0;
}
