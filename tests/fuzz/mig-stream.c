/*
 * Fuzz MiG's receiver with arbitrary frames
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include "tests/unit/migrate-mig/fixture.h"

void fuzz_generate_seeds(void)
{
    for (int level = 1; level <= 4; level += 3) {
        g_autoptr(Fixture) fixture =
            fixture_new_recorded(FIXTURE_FUZZ_PAGE_COUNT, level);

        fuzz_add_seed(fixture->stream->str, fixture->stream->len);
    }
}

/* Compute valid frame checksums, so that the input reaches the decoder. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Fixture) fixture =
        fixture_new(FIXTURE_FUZZ_PAGE_COUNT, FIXTURE_RECORDING_SEED);
    g_autoptr(GPtrArray) frames = fixture_split_frames(data, size);
    GError *error;

    for (unsigned i = 0; i < frames->len; i++) {
        GString *frame = frames->pdata[i];

        if (frame->len >= sizeof(HmigFrame)) {
            hmig_frame_finalize(frame->str, frame->len, i);
        }
    }
    error = fixture_replay(fixture, frames);
    g_clear_error(&error);
    return 0;
}
