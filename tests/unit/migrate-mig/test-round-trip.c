/*
 * The destination's RAM equals the source's, for any RAM and disk content
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

#include <string.h>

static constexpr uint32_t PAGE_COUNT = 512;
static constexpr uint32_t LARGE_PAGE_COUNT =
    5000; /* more than the history's slots */

static void copy_disk_to_ram(Fixture *fixture)
{
    memcpy(fixture->source.ram, fixture->source.disk,
           fixture->page_count * GUESTMEM_PAGE_SIZE);
}

static HmigStatus migrate_all_pages(Fixture *fixture)
{
    fixture_start(fixture, 1);
    fixture_send_pages(fixture, 0, fixture->page_count);
    return fixture_finish_and_verify(fixture);
}

static void test_random_iterations_preserve_ram(void **state)
{
    for (uint32_t seed = 0; seed < 4; seed++) {
        g_autoptr(Fixture) fixture = fixture_new(LARGE_PAGE_COUNT, seed);
        HmigStatus status;

        for (uint32_t i = 0; i < seed * 30; i++) {
            fixture->destination.disk[fixture_get_random(
                fixture, fixture->page_count * GUESTMEM_PAGE_SIZE)]++;
        }
        for (uint32_t i = 0; i < 3 * fixture->page_count; i++) {
            fixture_modify_page(
                fixture, fixture_get_random(fixture, fixture->page_count));
        }
        fixture_start(fixture, 1);
        fixture_send_pages(fixture, 0, fixture->page_count);
        for (int round = 8; round--;) {
            uint32_t page_count = fixture_get_random(fixture, 1000);
            uint32_t first_page =
                fixture_get_random(fixture, fixture->page_count - page_count);

            hmig_sender_set_phase(fixture->sender, round ? HMIG_PHASE_ITERATIVE
                                                         : HMIG_PHASE_FINAL);
            for (uint32_t page = first_page; page < first_page + page_count;
                 page++) {
                fixture_modify_page(fixture, page);
            }
            fixture_send_pages(fixture, first_page, page_count);
        }
        status = fixture_finish_and_verify(fixture);
        assert_int_equal(status.rejected_page_count != 0, seed != 0);
        for (int kind = 0; kind < HMIG_PAGE_KIND_COUNT; kind++) {
            assert_int_equal(status.page_counts[kind] != 0,
                             kind != HMIG_PAGE_KIND_FREE &&
                                 kind != HMIG_PAGE_KIND_IMAGE);
        }
    }
}

static void test_reference_costs_under_three_bytes(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(LARGE_PAGE_COUNT, 1);
    HmigStatus status;

    copy_disk_to_ram(fixture);
    status = migrate_all_pages(fixture);
    assert_int_equal(status.page_counts[HMIG_PAGE_KIND_BASE_DISK],
                     fixture->page_count / 2);
    assert_in_range(status.compressed_sizes[HMIG_PAGE_KIND_BASE_DISK], 1,
                    fixture->page_count / 2 * 3);
}

static void test_relocated_blocks_match_partially(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);

    copy_disk_to_ram(fixture);
    for (size_t offset = 0; offset < PAGE_COUNT * GUESTMEM_PAGE_SIZE;
         offset += 256) {
        fixture->source.ram[offset] ^= 0x40;
    }
    migrate_all_pages(fixture);
    assert_in_range(fixture->stream->len, 1,
                    PAGE_COUNT * GUESTMEM_PAGE_SIZE / 8);
}

static void test_shifted_blocks_match_partially(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);

    memcpy(fixture->source.ram + 1001, fixture->source.disk,
           PAGE_COUNT * GUESTMEM_PAGE_SIZE - 1001);
    migrate_all_pages(fixture);
    assert_in_range(fixture->stream->len, 1,
                    PAGE_COUNT * GUESTMEM_PAGE_SIZE / 4);
}

static void test_dirty_page_is_sent_as_delta(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);
    HmigStatus status;

    fixture_fill_random(fixture, fixture->source.ram,
                        PAGE_COUNT * GUESTMEM_PAGE_SIZE);
    fixture_start(fixture, 1);
    fixture_send_pages(fixture, 0, PAGE_COUNT);
    hmig_sender_set_phase(fixture->sender, HMIG_PHASE_ITERATIVE);
    for (uint32_t page = 0; page < PAGE_COUNT; page++) {
        fixture_get_page(
            fixture->source.ram,
            page)[fixture_get_random(fixture, GUESTMEM_PAGE_SIZE)]++;
    }
    fixture_send_pages(fixture, 0, PAGE_COUNT);
    status = fixture_finish_and_verify(fixture);
    assert_int_equal(status.page_counts[HMIG_PAGE_KIND_DELTA], PAGE_COUNT);
    assert_in_range(status.compressed_sizes[HMIG_PAGE_KIND_DELTA], 1,
                    16 * PAGE_COUNT);
    assert_in_range(status.dirty_page_bytes, 1, 32);
}

static void test_one_stale_block_costs_one_page(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);

    copy_disk_to_ram(fixture);
    fixture_get_page(fixture->destination.disk, 100)[7] ^= 1;
    assert_int_equal(
        migrate_all_pages(fixture).page_counts[HMIG_PAGE_KIND_PLAIN], 1);
}

static void test_unreadable_layer_is_disabled(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(LARGE_PAGE_COUNT, 1);
    uint64_t rejected_count;

    memcpy(fixture->source.ram, fixture->source.disk,
           fixture->page_count / 2 * GUESTMEM_PAGE_SIZE);
    fixture->destination.is_disk_unreadable = true;
    fixture_start(fixture, 1);
    fixture_send_pages(fixture, 0, 1200);
    rejected_count =
        hmig_sender_get_status(fixture->sender).rejected_page_count;
    assert_in_range(rejected_count, 1024, 2400);
    fixture_send_pages(fixture, 1200, fixture->page_count - 1200);
    assert_int_equal(fixture_finish_and_verify(fixture).rejected_page_count,
                     rejected_count);
}

static void test_unreadable_prefills_are_skipped(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);

    memcpy(fixture->source.ram + 8, fixture->source.disk,
           PAGE_COUNT * GUESTMEM_PAGE_SIZE - 8);
    fixture->source.is_disk_unreadable = true;
    assert_int_equal(
        migrate_all_pages(fixture).page_counts[HMIG_PAGE_KIND_PLAIN],
        PAGE_COUNT);
}

static void test_final_phase_causes_no_rejection(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);

    copy_disk_to_ram(fixture);
    fixture->destination.is_disk_unreadable = true;
    fixture_start(fixture, 0);
    hmig_sender_set_phase(fixture->sender, HMIG_PHASE_FINAL);
    fixture_send_pages(fixture, 0, PAGE_COUNT);
    assert_int_equal(fixture_finish_and_verify(fixture).rejected_page_count, 0);
}

static void test_every_level_preserves_ram(void **state)
{
    for (int level = 0; level <= HMIG_LEVEL_MAX; level++) {
        g_autoptr(Fixture) fixture = fixture_new(64, level);

        for (uint32_t i = 0; i < 3 * fixture->page_count; i++) {
            fixture_modify_page(
                fixture, fixture_get_random(fixture, fixture->page_count));
        }
        fixture_start(fixture, level);
        fixture_send_pages(fixture, 0, fixture->page_count);
        fixture_finish_and_verify(fixture);
    }
}

static void test_linear_fields_are_stride_encoded(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);
    uint64_t *words = (uint64_t *)fixture->source.ram;

    for (size_t i = 0; i < PAGE_COUNT * HMIG_PAGE_WORDS; i++) {
        words[i] = i * 0x9e3779b97f4a7c15 * (i % 5);
    }
    migrate_all_pages(fixture);
    assert_in_range(fixture->stream->len, 1,
                    PAGE_COUNT * GUESTMEM_PAGE_SIZE / 16);
}

static void test_sender_can_be_freed_during_compression(void **state)
{
    g_autoptr(Fixture) fixture = fixture_new(PAGE_COUNT, 1);

    fixture_fill_random(fixture, fixture->source.ram,
                        PAGE_COUNT * GUESTMEM_PAGE_SIZE);
    fixture_start(fixture, HMIG_LEVEL_MAX);
    for (uint32_t page = 0;
         page < PAGE_COUNT && hmig_sender_has_capacity(fixture->sender);
         page++) {
        hmig_sender_add_pages(fixture->sender, &page, 1);
    }
    assert_false(hmig_sender_is_drained(fixture->sender));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_iterations_preserve_ram),
        cmocka_unit_test(test_reference_costs_under_three_bytes),
        cmocka_unit_test(test_relocated_blocks_match_partially),
        cmocka_unit_test(test_shifted_blocks_match_partially),
        cmocka_unit_test(test_dirty_page_is_sent_as_delta),
        cmocka_unit_test(test_one_stale_block_costs_one_page),
        cmocka_unit_test(test_unreadable_layer_is_disabled),
        cmocka_unit_test(test_unreadable_prefills_are_skipped),
        cmocka_unit_test(test_final_phase_causes_no_rejection),
        cmocka_unit_test(test_every_level_preserves_ram),
        cmocka_unit_test(test_linear_fields_are_stride_encoded),
        cmocka_unit_test(test_sender_can_be_freed_during_compression),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
