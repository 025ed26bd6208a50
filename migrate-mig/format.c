/*
 * Wire format of the stream and its replies; see docs/mig-stream.md
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/format.h"

#include <inttypes.h>
#include <xxhash.h>

static uint64_t compute_checksum(const HmigFrame *frame, size_t size,
                                 uint64_t frame_number)
{
    return XXH3_64bits_withSeed(frame->payload, size - sizeof(*frame),
                                frame_number);
}

void hmig_frame_finalize(void *frame, size_t size, uint64_t frame_number)
{
    *(HmigFrame *)frame =
        (HmigFrame){ size, ~size, compute_checksum(frame, size, frame_number) };
}

bool hmig_frame_verify(const HmigFrame *frame, uint64_t frame_number,
                       GError **error)
{
    uint64_t checksum = compute_checksum(frame, frame->size, frame_number);

    return frame->checksum == checksum ||
           hmig_fail_damaged(
               error,
               "wrong checksum in frame %" PRIu64
               " (%u bytes): received 0x%016" PRIx64 ", computed 0x%016" PRIx64,
               frame_number, frame->size, frame->checksum, checksum);
}

char *hmig_reply_get_message(const HmigReply *reply, size_t size)
{
    return g_strdelimit(g_utf8_make_valid(reply->message, size - 1), "\n\r\033",
                        ' ');
}

uint64_t hmig_hash_page(const void *content, uint64_t seed)
{
    return XXH3_64bits_withSeed(content, GUESTMEM_PAGE_SIZE, seed);
}
