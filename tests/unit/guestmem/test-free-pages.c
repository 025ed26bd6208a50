/*
 * Tests of guestmem_find_free_pages()
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"
#include "guestmem/free-pages.h"

static constexpr int HIGH_FRAME_COUNT = 4096;

static GArray *assert_scan_succeeds(Guest *guest)
{
    g_autoptr(GError) error = nullptr;
    GArray *runs = guestmem_find_free_pages(&guest->view, &error);

    assert_string_equal(error ? error->message : "", "");
    assert_non_null(runs);
    return runs;
}

static void assert_scan_fails(Guest *guest, const char *expected_message)
{
    g_autoptr(GError) error = nullptr;

    assert_null(guestmem_find_free_pages(&guest->view, &error));
    if (!strstr(error->message, expected_message)) {
        fail_msg("'%s' does not mention '%s'", error->message,
                 expected_message);
    }
}

/* Check that @runs are ascending and free, and return their frame count. */
static uint64_t check_runs(const GArray *runs, const bool *is_free)
{
    uint64_t free_count = 0, end_gfn = HIGH_GFN;

    for (size_t i = 0; i < runs->len; i++) {
        GuestmemRun run = g_array_index(runs, GuestmemRun, i);

        assert_true(run.gfn >= end_gfn && run.frame_count);
        end_gfn = run.gfn + run.frame_count;
        assert_true(end_gfn <= HIGH_GFN + HIGH_FRAME_COUNT);
        assert_null(
            memchr(is_free + run.gfn - HIGH_GFN, false, run.frame_count));
        free_count += run.frame_count;
    }
    return free_count;
}

static uint64_t populate_random_blocks(Guest *guest, GRand *rand, bool *is_free)
{
    uint64_t free_count = 0;

    for (uint64_t i = 0, frame_count; i < HIGH_FRAME_COUNT; i += frame_count) {
        unsigned max_order = __builtin_ctzll(i | 1 << (ORDER_COUNT - 1));
        unsigned order = g_rand_int_range(rand, 0, max_order + 1);
        bool is_block_free = g_rand_boolean(rand);

        frame_count = 1 << order;
        memset(is_free + i, is_block_free, frame_count);
        if (is_block_free) {
            guest_add_free_block(guest, HIGH_GFN + i, order);
            free_count += frame_count;
        } else {
            guest_set_page_cache(guest, HIGH_GFN + i);
        }
    }
    return free_count;
}

static void test_finds_exactly_the_free_pages(void **state)
{
    for (int seed = 0; seed < 40; seed++) {
        g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
        g_autoptr(Guest) guest =
            guest_new(&guest_configs[seed % 4], HIGH_FRAME_COUNT);
        g_autoptr(GArray) runs = nullptr;
        bool is_free[HIGH_FRAME_COUNT];
        uint64_t free_count = populate_random_blocks(guest, rand, is_free);

        guest_enter_user_mode(guest, 1, guest_new_process(guest));
        runs = assert_scan_succeeds(guest);
        assert_int_equal(check_runs(runs, is_free), free_count);
    }
}

static void test_corruption_never_frees_a_used_page(void **state)
{
    int failure_count = 0, partial_count = 0;

    for (int seed = 0; seed < 1500; seed++) {
        g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
        g_autoptr(Guest) guest =
            guest_new(&guest_configs[seed % 4], HIGH_FRAME_COUNT);
        g_autoptr(GError) error = nullptr;
        g_autoptr(GArray) runs = nullptr;
        bool is_free[HIGH_FRAME_COUNT];
        uint64_t free_count = populate_random_blocks(guest, rand, is_free);

        for (int i = 0; i <= seed % 7; i++) {
            guest_corrupt_word(guest, rand);
        }
        runs = guestmem_find_free_pages(&guest->view, &error);
        assert_true(!runs != !error);
        failure_count += !runs;
        partial_count += runs && check_runs(runs, is_free) < free_count;
    }
    assert_true(failure_count > 50 && partial_count > 50);
}

/* Order-0 free blocks at HIGH_GFN + 0, 2, 4, ... 14, linked in that order */
static Guest *create_simple_guest(void)
{
    Guest *guest = guest_new(&guest_configs[0], HIGH_FRAME_COUNT);

    for (int i = 0; i < 16; i += 2) {
        guest_add_free_block(guest, HIGH_GFN + i, 0);
    }
    return guest;
}

static uint64_t get_lru_address(uint64_t i)
{
    return get_struct_page_address(HIGH_GFN + i) + PAGE_LRU_OFFSET;
}

static unsigned get_free_mask(Guest *guest)
{
    g_autoptr(GArray) runs = assert_scan_succeeds(guest);
    unsigned mask = 0;

    for (size_t i = 0; i < runs->len; i++) {
        GuestmemRun run = g_array_index(runs, GuestmemRun, i);

        mask |= ((1U << run.frame_count) - 1) << (run.gfn - HIGH_GFN);
    }
    return mask;
}

/* The compiler may reorder the stores, so try every subset of them. */
static void test_cpu_stopped_in_a_list_operation(void **state)
{
    const uint64_t stores[2][4][2] = {
        { { get_lru_address(8) + 8, get_lru_address(4) },
          { get_lru_address(4), get_lru_address(8) },
          { get_lru_address(6), 0xdead000000000100 },
          { get_lru_address(6) + 8, 0xdead000000000122 } },
        { { get_lru_address(8) + 8, get_lru_address(7) },
          { get_lru_address(7), get_lru_address(8) },
          { get_lru_address(7) + 8, get_lru_address(6) },
          { get_lru_address(6), get_lru_address(7) } },
    };

    for (int is_insertion = 0; is_insertion < 2; is_insertion++) {
        for (int store_mask = 0; store_mask < 16; store_mask++) {
            g_autoptr(Guest) guest = create_simple_guest();
            unsigned block_mask = 1 << (6 + is_insertion);

            for (int i = 0; i < 4; i++) {
                if (store_mask >> i & 1) {
                    guest_write(guest, stores[is_insertion][i][0],
                                stores[is_insertion][i][1], 8);
                }
            }
            assert_int_equal(get_free_mask(guest) | block_mask,
                             0x5555 | block_mask);
        }
    }
}

static void test_block_with_mismatched_struct_page_is_not_free(void **state)
{
    const int field_offsets[] = { PAGE_PRIVATE_OFFSET, PAGE_TYPE_OFFSET,
                                  PAGE_REFCOUNT_OFFSET };

    for (size_t i = 0; i < G_N_ELEMENTS(field_offsets); i++) {
        g_autoptr(Guest) guest = create_simple_guest();

        guest_write(guest,
                    get_struct_page_address(HIGH_GFN + 4) + field_offsets[i], 1,
                    4);
        assert_int_equal(get_free_mask(guest), 0x5545);
        for (int j = 6; j < 14; j += 2) {
            guest_write(
                guest, get_struct_page_address(HIGH_GFN + j) + field_offsets[i],
                1, 4);
        }
        assert_scan_fails(guest, "inconsistent");
    }
}

static void test_markers_from_an_earlier_boot_are_ignored(void **state)
{
    g_autoptr(Guest) guest = create_simple_guest();

    for (int i = 1; i <= 3; i += 2) {
        guest_mark_buddy(guest, HIGH_GFN + i, 0);
        guest_write(guest, get_lru_address(i), get_lru_address(4 - i), 8);
        guest_write(guest, get_lru_address(i) + 8, get_lru_address(4 - i), 8);
    }
    assert_int_equal(get_free_mask(guest), 0x5555);
}

static void test_cyclic_list_terminates(void **state)
{
    g_autoptr(Guest) guest = create_simple_guest();

    guest_write(guest, get_lru_address(8), get_lru_address(2), 8);
    assert_int_equal(get_free_mask(guest), 0x5555);
}

static void test_invalid_blocks_are_rejected(void **state)
{
    const struct {
        uint64_t gfn;
        unsigned order;
        const char *expected_message;
    } cases[] = {
        { HIGH_GFN + 18, 2, "misaligned" },
        { HIGH_GFN + 1, 0, "overlaps" },
        { 0x80, 6, "not RAM" },
        { HIGH_GFN + HIGH_FRAME_COUNT, 0, "not RAM" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Guest) guest = guest_new(&guest_configs[0], HIGH_FRAME_COUNT);

        guest_add_free_block(guest, HIGH_GFN, 1);
        guest_add_free_block(guest, cases[i].gfn, cases[i].order);
        assert_scan_fails(guest, cases[i].expected_message);
    }
}

static void test_offline_section(void **state)
{
    g_autoptr(Guest) guest = guest_new(&guest_configs[0], 0x10000);

    guest_add_free_block(guest, HIGH_GFN, 1);
    guest_write(guest, guest->sections_address + (HIGH_GFN / 0x8000 + 1) * 16,
                VMEMMAP_BASE | 3, 8);
    guest_mark_buddy(guest, HIGH_GFN + 0x8000, 0);
    assert_int_equal(get_free_mask(guest), 3);
    guest_link_block(guest, HIGH_GFN + 0x8000, 0);
    assert_scan_fails(guest, "not online");
}

static void test_used_page_on_free_list_is_rejected(void **state)
{
    g_autoptr(Guest) guest = create_simple_guest();
    uint64_t root = guest_new_process(guest);

    guest_enter_user_mode(guest, 1, root);
    guest_add_free_block(guest, root, 0);
    assert_scan_fails(guest, "CR3 is in a free page");
    guest_add_free_block(guest, guest->view.note_address / FRAME_SIZE, 0);
    assert_scan_fails(guest, "note is in a free page");
}

static void test_every_started_cpu_must_run_the_kernel(void **state)
{
    const GuestmemCpu unstarted_cpus[] = {
        { .cr0 = 0x60000010, .lstar = IMAGE_BASE }, /* after INIT */
        { .cr0 = 0x11 },                            /* parked by SeaBIOS */
        { .cr0 = 0x80000033,
          .cr3 = HIGH_GFN * FRAME_SIZE,
          .efer = 0xd00 }, /* by UEFI */
    };

    for (int i = 0; i < 2; i++) {
        g_autoptr(Guest) guest = create_simple_guest();
        GuestmemCpu *cpu = &guest->cpus[i], valid_cpu = *cpu;
        uint64_t other_root = guest_alloc_frame(guest);

        guest_map_page(guest, other_root, IMAGE_BASE, IMAGE_GFN, 1,
                       PTE_PRESENT);
        cpu->cr3 = other_root * FRAME_SIZE;
        assert_scan_fails(guest, "not running the kernel");

        *cpu = valid_cpu;
        cpu->cr4 |= 0x1000;
        assert_scan_fails(guest, "not running the kernel");

        *cpu = (GuestmemCpu){ .cr0 = 0x11,
                              .cr3 = valid_cpu.cr3,
                              .lstar = IMAGE_BASE };
        assert_scan_fails(guest, "not running the kernel");

        for (size_t j = 0; j < G_N_ELEMENTS(unstarted_cpus); j++) {
            *cpu = unstarted_cpus[j];
            if (i) {
                assert_int_equal(get_free_mask(guest), 0x5555);
            } else {
                assert_scan_fails(guest, "not running the kernel");
            }
        }
    }
}

static void test_invalid_note_text(void **state)
{
    const char *const cases[][3] = {
        { "6.0-test", "6.0-test2",
          "another kernel release: '6.0-test2', expected '6.0-test'" },
        { "6.0-test", "6.0-\xff", "release: '6.0-\\377'" },
        { "init_uts_ns)=f",
          "init_uts_ns)=", "init_uts_ns at 0xfffffff81020000" },
        { "init_uts_ns)=f", "init_uts_ns)=\033", "(init_uts_ns): '\\033" },
        { "OSRELEASE", "RELEASE", "lacks OSRELEASE" },
        { "PG_slab)=9\n", "PG_slab)=9", "truncated" },
        { "SIZE(page)", "CRASHTIME=1\nSIZE(page)", "crashed" },
        { "SIZE(page)", "SIZE(folio)", "lacks SIZE(page)" },
        { "SIZE(page)=64", "SIZE(page)=0",
          "bad SIZE(page): '0', expected 56 to 256" },
        { "lru)=8", "lru)=-8", "bad OFFSET(page.lru)" },
        { "=-129", "=-1", "buddy marker" },
        { "=-129", "=-257", "inconsistent" },
        { "=-14680064", "=0", "page tables" },
        { "SYMBOL(mem_section)=f", "SYMBOL(mem_section)=", "mem_section" },
        { "SYMBOL(node_data)=f", "SYMBOL(node_data)=", "node_data" },
        { "LENGTH(node_data)", "LENGTH(other)", "zones" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Guest) guest = create_simple_guest();

        guest_replace_note_text(guest, cases[i][0], cases[i][1]);
        assert_scan_fails(guest, cases[i][2]);
    }
}

static void test_invalid_note_location(void **state)
{
    g_autoptr(Guest) guest = create_simple_guest();

    guest->view.note_size = 100;
    assert_scan_fails(guest, "bad header");
    guest->view.note_size = UINT32_MAX;
    guest->view.note_address += 4;
    assert_scan_fails(guest, "bad header");
    guest->view.note_address = UINT64_MAX - 8;
    assert_scan_fails(guest, "outside RAM");
    guest->view.note_size = 0;
    assert_scan_fails(guest, "no vmcoreinfo");
}

static void test_read_count_scales_with_block_count(void **state)
{
    const uint64_t frame_count = 1 << 22, block_count = frame_count >> 10;
    g_autoptr(Guest) guest = guest_new(&guest_configs[0], frame_count);
    g_autoptr(GArray) runs = nullptr;

    for (uint64_t i = 0; i < block_count; i++) {
        guest_add_free_block(guest, HIGH_GFN + (i << 10), 10);
    }
    runs = assert_scan_succeeds(guest);
    assert_int_equal(runs->len, 1);
    assert_int_equal(g_array_index(runs, GuestmemRun, 0).frame_count,
                     frame_count);
    assert_true(guest->read_count < 16 * block_count);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_finds_exactly_the_free_pages),
        cmocka_unit_test(test_corruption_never_frees_a_used_page),
        cmocka_unit_test(test_cpu_stopped_in_a_list_operation),
        cmocka_unit_test(test_block_with_mismatched_struct_page_is_not_free),
        cmocka_unit_test(test_markers_from_an_earlier_boot_are_ignored),
        cmocka_unit_test(test_cyclic_list_terminates),
        cmocka_unit_test(test_invalid_blocks_are_rejected),
        cmocka_unit_test(test_offline_section),
        cmocka_unit_test(test_used_page_on_free_list_is_rejected),
        cmocka_unit_test(test_every_started_cpu_must_run_the_kernel),
        cmocka_unit_test(test_invalid_note_text),
        cmocka_unit_test(test_invalid_note_location),
        cmocka_unit_test(test_read_count_scales_with_block_count),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
