/*
 * Fuzz MiG's sender with arbitrary replies
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include "tests/unit/migrate-mig/fixture.h"

/* The input is a sequence of replies, each prefixed with a size byte. */
void fuzz_generate_seeds(void)
{
    const HmigReply replies[] = {
        { HMIG_REPLY_DECODED, .count = 1 },
        { HMIG_REPLY_REJECTED, .rejections = { { 1, 2, 0 } } },
        { HMIG_REPLY_FAILED, .message = "failure" },
    };
    const uint8_t sizes[] = { HMIG_REPLY_SIZE(count), 1 + sizeof(HmigRejection),
                              HMIG_REPLY_SIZE(count) };
    g_autoptr(GByteArray) seed = g_byte_array_new();

    for (size_t i = 0; i < sizeof(sizes); i++) {
        g_byte_array_append(seed, &sizes[i], 1);
        g_byte_array_append(seed, (const uint8_t *)&replies[i], sizes[i]);
    }
    fuzz_add_seed(seed->data, seed->len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Fixture) fixture =
        fixture_new(FIXTURE_FUZZ_PAGE_COUNT, FIXTURE_RECORDING_SEED);
    HmigReader input = { data, data + size };
    uint32_t pages[] = { 0, 1, 2, 3 };

    /* Send references, so that rejections are valid. */
    memcpy(fixture->source.ram, fixture->source.disk,
           G_N_ELEMENTS(pages) * GUESTMEM_PAGE_SIZE);
    fixture_start(fixture, 1);
    g_assert(hmig_sender_has_capacity(fixture->sender));
    hmig_sender_add_pages(fixture->sender, pages, G_N_ELEMENTS(pages));
    hmig_sender_flush(fixture->sender);

    while (input.next < input.end) {
        size_t length = *input.next++;
        const uint8_t *bytes = hmig_get_bytes(&input, length);
        g_autofree HmigReply *reply = g_memdup2(bytes, length);

        if (!bytes || !hmig_sender_handle_reply(fixture->sender, reply, length,
                                                nullptr)) {
            break;
        }
        if (hmig_sender_has_capacity(fixture->sender)) {
            hmig_sender_retry_rejected(fixture->sender);
        }
    }
    return 0;
}
