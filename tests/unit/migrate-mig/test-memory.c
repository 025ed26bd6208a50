/*
 * Each end fits its memory budget
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

static constexpr uint64_t MIB = 1ULL << 20;
static constexpr uint32_t SERVER_PAGE_COUNT = 2048 * MIB / GUESTMEM_PAGE_SIZE;

static void test_limits_fit_every_memory_size(void **state)
{
    for (HmigSide side = 0; side <= HMIG_SIDE_DESTINATION; side++) {
        for (int level = 0; level <= HMIG_LEVEL_MAX; level++) {
            HmigLimits preferred = hmig_limits_get_preferred(
                side, SERVER_PAGE_COUNT, HMIG_HISTORY_MAX, level);
            uint64_t min_size = hmig_limits_get_min_memory_size(&preferred);

            /*
             * 64 MiB of headroom, less the budget's margin and QEMU's own use
             */
            assert_in_range(min_size, HMIG_HISTORY_MIN, 44 * MIB);
            for (uint64_t size = min_size; size < 2 * HMIG_HISTORY_MAX;
                 size *= 2) {
                HmigLimits limits = preferred;

                hmig_limits_reduce(&limits, size);
                assert_in_range(hmig_limits_get_memory_size(&limits), size / 2,
                                size);
            }
        }
    }
}

/* Incompressible pages give the largest sections, frames and workspaces. */
static void send_random_pages(uint64_t history_size, uint64_t memory_size,
                              int level, int expected_level)
{
    g_autoptr(Fixture) fixture = fixture_new(1280, 1);

    fixture->history_size = history_size;
    fixture->memory_size = memory_size;
    fixture_fill_random(fixture, fixture->source.ram,
                        fixture->page_count * GUESTMEM_PAGE_SIZE);
    fixture_start(fixture, level);
    fixture_send_pages(fixture, 0, fixture->page_count);
    assert_int_equal(fixture_finish_and_verify(fixture).level, expected_level);
    assert_int_equal(fixture->stock_bytes,
                     fixture->page_count * (8 + GUESTMEM_PAGE_SIZE));
}

static void test_largest_batches_fit_their_buffers(void **state)
{
    send_random_pages(512 * MIB, UINT64_MAX, 3, 3);
    send_random_pages(512 * MIB, UINT64_MAX, 6, 6);
}

static void test_minimum_memory_reduces_a_fixed_level(void **state)
{
    send_random_pages(512 * MIB, 0, HMIG_LEVEL_MAX, 2);
}

static void test_frame_beyond_the_accepted_size_is_refused(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(16, 1);
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    g_autoptr(GString) fragment = g_string_set_size(g_string_new(nullptr), 32);
    g_autoptr(GError) error = nullptr;
    uint32_t size = 2 * MIB;

    *(HmigFrame *)fragment->str = (HmigFrame){ size, ~size };
    g_ptr_array_add(frames, fragment);
    error = fixture_replay(fixture, frames);
    assert_non_null(strstr(error->message, "a frame has the wrong size"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_limits_fit_every_memory_size),
        cmocka_unit_test(test_largest_batches_fit_their_buffers),
        cmocka_unit_test(test_minimum_memory_reduces_a_fixed_level),
        cmocka_unit_test(test_frame_beyond_the_accepted_size_is_refused),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
