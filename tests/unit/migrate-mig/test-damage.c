/*
 * A damaged or malicious stream causes an error, never incorrect RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

#include <string.h>

static constexpr uint32_t PAGE_COUNT = 96;

static void assert_fails(GError *error, const char *expected_message)
{
    assert_non_null(error);
    if (!strstr(error->message, expected_message)) {
        fail_msg("'%s' lacks '%s'", error->message, expected_message);
    }
    g_error_free(error);
}

static void test_flipped_bit_is_detected(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new_recorded(PAGE_COUNT, 1);
    g_autoptr(GPtrArray) frames =
        fixture_split_frames(fixture->stream->str, fixture->stream->len);

    for (int i = 0; i < 400; i++) {
        GString *frame = frames->pdata[i % frames->len];
        char *byte =
            frame->str + fixture_get_random(fixture, i % 3 ? MIN(frame->len, 24)
                                                           : frame->len);
        int bit = 1 << fixture_get_random(fixture, 8);

        *byte ^= bit;
        assert_fails(fixture_replay(fixture, frames),
                     "the MiG stream is damaged");
        *byte ^= bit;
    }
    assert_null(fixture_replay(fixture, frames));
    assert_true(fixture_is_ram_equal(fixture));
}

static void test_lost_or_truncated_frame_is_detected(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new_recorded(PAGE_COUNT, 1);

    for (unsigned i = 0; i < 4; i++) {
        g_autoptr(GPtrArray) incomplete_frames =
            fixture_split_frames(fixture->stream->str, fixture->stream->len);
        g_autoptr(GPtrArray) truncated_frames =
            fixture_split_frames(fixture->stream->str, fixture->stream->len);
        GString *last = truncated_frames->pdata[i];

        g_ptr_array_remove_index(incomplete_frames, i);
        assert_fails(fixture_replay(fixture, incomplete_frames),
                     "the MiG stream");
        g_ptr_array_set_size(truncated_frames, i + 1);
        g_string_truncate(last, last->len - 1);
        assert_fails(fixture_replay(fixture, truncated_frames),
                     "the MiG stream");
    }
}

static void test_hello_with_invalid_slot_count_is_refused(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new_recorded(PAGE_COUNT, 1);
    static const uint32_t slot_counts[] = { 0, HMIG_SLOTS_MIN - 1, 1 << 20,
                                            HMIG_NO_INDEX };

    for (size_t i = 0; i < G_N_ELEMENTS(slot_counts); i++) {
        g_autoptr(GPtrArray) frames =
            fixture_split_frames(fixture->stream->str, fixture->stream->len);
        GString *frame = frames->pdata[0];

        ((HmigHello *)((HmigFrame *)frame->str)->payload)->slot_count =
            slot_counts[i];
        hmig_frame_finalize(frame->str, frame->len, 0);
        assert_fails(fixture_replay(fixture, frames),
                     "HELLO has a slot count of");
    }
}

/* Return @frame with one section modified, and with a valid checksum. */
static GString *forge_frame(Fixture *fixture, const GString *frame,
                            uint64_t frame_number)
{
    static const uint8_t values[] = { 0, 1, 2, 0x40, 0x7f, 0x80, 0xc0, 0xff };
    const uint8_t *start = (uint8_t *)frame->str;
    g_autoptr(HmigBatch) batch = fixture_new_batch();
    HmigCompressor *compressor = fixture_new_compressor();
    HmigBuffer *original =
        &batch->sections[fixture_get_random(fixture, HMIG_SECTION_COUNT)];
    g_autoptr(GString) section = nullptr;
    GString *forged;
    size_t offset;

    assert_true(hmig_batch_decompress(
        batch, compressor,
        (HmigReader){ start + sizeof(HmigFrame) + 1, start + frame->len },
        nullptr));
    section = g_string_new_len((char *)original->data, original->len);
    offset = fixture_get_random(fixture, section->len + 1);
    g_string_erase(section, offset,
                   MIN(fixture_get_random(fixture, 3), section->len - offset));
    for (uint32_t count = fixture_get_random(fixture, 4)
                              ? 1
                              : fixture_get_random(fixture, 300);
         count--;) {
        g_string_insert_c(section, offset,
                          values[fixture_get_random(fixture, sizeof(values))]);
    }
    original->len = 0;
    hmig_put_bytes(original, section->str, section->len);
    forged = fixture_compress_batch(batch, compressor, 1);
    hmig_frame_finalize(forged->str, forged->len, frame_number);
    hmig_compressor_free(compressor);
    return forged;
}

static void test_forged_batches_stay_in_bounds(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new_recorded(PAGE_COUNT, 1);
    unsigned error_count = 0;

    for (int i = 0; i < 600; i++) {
        g_autoptr(GPtrArray) frames =
            fixture_split_frames(fixture->stream->str, fixture->stream->len);
        g_autoptr(GError) error = nullptr;
        GString *original_frame = frames->pdata[2];

        frames->pdata[2] = forge_frame(fixture, original_frame, 2);
        g_string_free(original_frame, true);
        error = fixture_replay(fixture, frames);
        assert_true(error || fixture_is_ram_equal(fixture));
        error_count += !!error;
    }
    assert_in_range(error_count, 500, 600);
}

static void test_lost_rejection_is_detected(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);

    memcpy(fixture->source.ram, fixture->source.disk, GUESTMEM_PAGE_SIZE);
    fixture->destination.disk[0] ^= 1;
    fixture->drop_rejections = true;
    fixture_start(fixture, 1);
    fixture_send_pages(fixture, 0, PAGE_COUNT);
    assert_fails(fixture_finish(fixture),
                 "page 0 was rejected and never resent");
}

static void test_invalid_replies_are_refused(void **state)
{
    static const struct {
        HmigReply reply;
        size_t size;
    } cases[] = {
        { { HMIG_REPLY_RECEIVED, .count = 5 }, 9 },
        { { HMIG_REPLY_DECODED, .count = 7 }, 9 },
        { { HMIG_REPLY_DECODED, .count = 1 }, 3 },
        { { HMIG_REPLY_REJECTED, .rejections = { { PAGE_COUNT } } }, 10 },
        { { HMIG_REPLY_REJECTED }, 5 },
        { { HMIG_REPLY_REJECTED }, 1 + 9 * 20 },
        { { HMIG_REPLY_OFFER }, HMIG_REPLY_SIZE(offer) },
        { { HMIG_REPLY_FAILED }, 0 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);
        GError *error = nullptr;

        memcpy(fixture->source.ram, fixture->source.disk, GUESTMEM_PAGE_SIZE);
        fixture_start(fixture, 1);
        hmig_sender_add_pages(fixture->sender, &(uint32_t){ 0 }, 1);
        hmig_sender_flush(fixture->sender);
        hmig_sender_handle_reply(fixture->sender, &cases[i].reply,
                                 cases[i].size, &error);
        assert_fails(error, "reply to MiG is damaged");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_flipped_bit_is_detected),
        cmocka_unit_test(test_lost_or_truncated_frame_is_detected),
        cmocka_unit_test(test_hello_with_invalid_slot_count_is_refused),
        cmocka_unit_test(test_forged_batches_stay_in_bounds),
        cmocka_unit_test(test_lost_rejection_is_detected),
        cmocka_unit_test(test_invalid_replies_are_refused),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
