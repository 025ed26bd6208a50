/*
 * Tests of guestmem_order_pages()
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"
#include "guestmem/free-pages.h"
#include "guestmem/page-order.h"

static constexpr int HIGH_FRAME_COUNT = 4096;
static constexpr uint64_t USER_ADDRESS = 0x400000ULL;
static constexpr uint64_t PTE_PRESENT_ACCESSED = PTE_PRESENT | PTE_ACCESSED;
static constexpr int TIER_NONE = 3;

typedef struct OrderResult {
    Guest *guest;
    GHashTable *ranks; /* by gfn: 4 * one-based position + tier */
    GuestmemTier tier;
} OrderResult;

static void clear_result(OrderResult *result)
{
    g_hash_table_unref(result->ranks);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OrderResult, clear_result)

static void record_frame(void *opaque, GuestmemTier tier, uint64_t gfn)
{
    OrderResult *result = opaque;
    size_t rank = (g_hash_table_size(result->ranks) + 1) * 4 + tier;

    assert_non_null(result->guest->view.get_page(result->guest, gfn));
    assert_true(tier >= result->tier);
    assert_true(g_hash_table_insert(result->ranks, GSIZE_TO_POINTER(gfn),
                                    GSIZE_TO_POINTER(rank)));
    result->tier = tier;
}

static size_t get_rank(const OrderResult *result, uint64_t gfn)
{
    return GPOINTER_TO_SIZE(
        g_hash_table_lookup(result->ranks, GSIZE_TO_POINTER(gfn)));
}

static int get_tier(const OrderResult *result, uint64_t gfn)
{
    return get_rank(result, gfn) ? get_rank(result, gfn) % 4 : TIER_NONE;
}

/* Order @guest's pages, and check the invariants that page-order.h states. */
static OrderResult order_pages(Guest *guest)
{
    g_autoptr(GArray) free_runs =
        guestmem_find_free_pages(&guest->view, nullptr);
    OrderResult result = { guest, g_hash_table_new(nullptr, nullptr) };
    bool ordered =
        guestmem_order_pages(&guest->view, free_runs, record_frame, &result);

    assert_int_equal(ordered, g_hash_table_size(result.ranks) > 0);
    for (size_t i = 0; free_runs && i < free_runs->len; i++) {
        GuestmemRun run = g_array_index(free_runs, GuestmemRun, i);

        for (uint64_t j = 0; j < run.frame_count; j++) {
            assert_int_equal(get_tier(&result, run.gfn + j), TIER_NONE);
        }
    }
    return result;
}

static void assert_sequence(const OrderResult *result, const uint64_t *gfns,
                            size_t gfn_count)
{
    for (size_t i = 0; i < gfn_count; i++) {
        assert_int_equal(get_tier(result, gfns[i]), GUESTMEM_TIER_RECENT);
        assert_true(!i ||
                    get_rank(result, gfns[i - 1]) < get_rank(result, gfns[i]));
    }
}

/* Three processes; the one with the most tables runs on CPU 1. */
static Guest *create_busy_guest(const GuestConfig *config)
{
    Guest *guest = guest_new(config, HIGH_FRAME_COUNT);
    uint64_t large_root = guest_new_process(guest),
             small_root = guest_new_process(guest);
    uint64_t running_root = guest_new_process(guest);

    for (int i = 0; i < HIGH_FRAME_COUNT - 1024; i++) {
        guest_set_page_cache(guest, HIGH_GFN + i);
    }
    guest_add_free_block(guest, HIGH_GFN + HIGH_FRAME_COUNT - 1024, 10);
    g_array_set_size(guest->written_addresses, 0);

    guest_map_page(guest, running_root, USER_ADDRESS, HIGH_GFN + 1024, 1,
                   PTE_PRESENT_ACCESSED);
    for (uint64_t i = 0; i < 4; i++) {
        guest_map_page(guest, running_root, (i + 1) << 30, HIGH_GFN + 19 - i, 0,
                       PTE_PRESENT_ACCESSED);
    }
    guest_map_page(guest, running_root, 9ULL << 30, HIGH_GFN + 31, 0,
                   PTE_PRESENT);
    guest_map_page(guest, running_root, 10ULL << 30, HIGH_GFN + 1, 0,
                   PTE_PRESENT_ACCESSED);
    guest_map_page(guest, large_root, USER_ADDRESS, HIGH_GFN + 21, 0,
                   PTE_PRESENT_ACCESSED);
    guest_map_page(guest, large_root, 1 << 30, HIGH_GFN + 20, 0,
                   PTE_PRESENT_ACCESSED);
    guest_map_page(guest, small_root, USER_ADDRESS, HIGH_GFN + 31, 0,
                   PTE_PRESENT_ACCESSED);
    guest_map_page(guest, small_root, USER_ADDRESS + FRAME_SIZE, HIGH_GFN + 30,
                   0, PTE_PRESENT_ACCESSED);
    guest_map_page(guest, small_root, USER_ADDRESS + 2 * FRAME_SIZE,
                   HIGH_GFN + 40, 0, PTE_PRESENT);
    guest_map_page(guest, small_root, USER_ADDRESS + 3 * FRAME_SIZE,
                   HIGH_GFN + 41, 0, PTE_ACCESSED);
    guest_map_page(guest, small_root, USER_ADDRESS + 4 * FRAME_SIZE, 0xfee00, 0,
                   PTE_PRESENT_ACCESSED);
    guest_map_page(guest, small_root, USER_ADDRESS + 5 * FRAME_SIZE,
                   HIGH_GFN + 2, 0, PTE_PRESENT_ACCESSED);
    guest_enter_user_mode(guest, 1, running_root);
    guest->cpus[1].rip = 10ULL << 30;
    return guest;
}

static void check_busy_guest(Guest *guest)
{
    g_auto(OrderResult) result = order_pages(guest);
    const uint64_t expected_gfns[] = {
        IMAGE_GFN + 100, HIGH_GFN + 19,   HIGH_GFN + 18, HIGH_GFN + 16,
        HIGH_GFN + 31,   HIGH_GFN + 30,   HIGH_GFN + 21, HIGH_GFN + 20,
        HIGH_GFN + 1024, HIGH_GFN + 1535,
    };

    assert_sequence(&result, expected_gfns, G_N_ELEMENTS(expected_gfns));
    assert_int_equal(get_tier(&result, HIGH_GFN + 1), GUESTMEM_TIER_RESUME);
    assert_int_equal(get_tier(&result, HIGH_GFN + 40), GUESTMEM_TIER_MAPPED);
    assert_int_equal(get_tier(&result, HIGH_GFN + 41), TIER_NONE);
    assert_int_equal(get_tier(&result, HIGH_GFN + 1536), TIER_NONE);
}

static void test_address_spaces(void **state)
{
    for (size_t i = 0; i < G_N_ELEMENTS(guest_configs); i++) {
        g_autoptr(Guest) guest = create_busy_guest(&guest_configs[i]);

        check_busy_guest(guest);
        if (!guest->config.sme_mask) {
            guest->view.note_size = 0;
            check_busy_guest(guest);
            /* With PTI, no CPU's CR3 now maps the kernel half. */
            guest->cpus[0] = guest->cpus[1];
            check_busy_guest(guest);
        }
    }
}

static void test_resume_set(void **state)
{
    g_autoptr(Guest) guest = guest_new(&guest_configs[0], HIGH_FRAME_COUNT);
    GuestmemCpu *cpu = &guest->cpus[1];
    uint64_t *registers[] = { &cpu->rip,           &cpu->rsp,
                              &cpu->gdt_base,      &cpu->idt_base,
                              &cpu->tss_base,      &cpu->lstar,
                              &cpu->kernel_gs_base };
    uint64_t first_table = guest->next_gfn;

    for (size_t i = 0; i < G_N_ELEMENTS(registers); i++) {
        *registers[i] = VMALLOC_BASE + ((i + 1) << 21) + 0x123;
        guest_map_page(guest, guest->root, *registers[i], HIGH_GFN + i, 0,
                       PTE_PRESENT);
    }
    {
        g_auto(OrderResult) result = order_pages(guest);

        for (size_t i = 0; i < G_N_ELEMENTS(registers); i++) {
            assert_int_equal(get_tier(&result, HIGH_GFN + i),
                             GUESTMEM_TIER_RESUME);
            assert_int_equal(get_tier(&result, first_table + i),
                             GUESTMEM_TIER_RESUME);
        }
        assert_int_equal(get_tier(&result, guest->root), GUESTMEM_TIER_RESUME);
        assert_int_equal(get_tier(&result, IMAGE_GFN + 100),
                         GUESTMEM_TIER_RECENT);
    }
}

static void test_kernel_pages_in_direct_map(void **state)
{
    for (size_t i = 0; i < G_N_ELEMENTS(guest_configs); i++) {
        g_autoptr(Guest) guest = create_busy_guest(&guest_configs[i]);
        uint64_t kernel_gfn = guest_alloc_frame(guest);

        guest_set_slab(guest, HIGH_GFN + 100);
        guest_write(guest, get_struct_page_address(HIGH_GFN + 101) + 8,
                    get_struct_page_address(HIGH_GFN + 100) | 1, 8);
        guest_write(guest, get_struct_page_address(HIGH_GFN + 103) + 8,
                    get_struct_page_address(HIGH_GFN + 102) | 1, 8);
        guest_write(guest,
                    get_struct_page_address(HIGH_GFN + 103) +
                        PAGE_MAPPING_OFFSET,
                    0, 8);
        {
            g_auto(OrderResult) result = order_pages(guest);
            const uint64_t expected_gfns[] = { HIGH_GFN + 100, HIGH_GFN + 101,
                                               HIGH_GFN + 1024 };

            assert_sequence(&result, expected_gfns,
                            G_N_ELEMENTS(expected_gfns));
            assert_int_equal(get_tier(&result, kernel_gfn),
                             GUESTMEM_TIER_RECENT);
            assert_int_equal(get_tier(&result, HIGH_GFN + 102), TIER_NONE);
            assert_int_equal(get_tier(&result, HIGH_GFN + 103), TIER_NONE);
        }
    }
}

static void test_unmapped_page_cache(void **state)
{
    for (size_t i = 0; i < G_N_ELEMENTS(guest_configs); i++) {
        g_autoptr(Guest) guest = create_busy_guest(&guest_configs[i]);
        uint64_t referenced = guest->config.linux_6_12 ? 1 << 2 : 1 << 1;
        uint64_t active = guest->config.linux_6_12 ? 1 << 8 : 1 << 5;

        guest_write(guest, get_struct_page_address(HIGH_GFN + 100),
                    referenced | active, 8);
        guest_write(guest, get_struct_page_address(HIGH_GFN + 101), referenced,
                    8);
        guest_write(guest, get_struct_page_address(HIGH_GFN + 102), 1 << 19,
                    8); /* swap-backed */
        {
            g_auto(OrderResult) result = order_pages(guest);

            assert_int_equal(get_tier(&result, HIGH_GFN + 100),
                             GUESTMEM_TIER_RECENT);
            assert_int_equal(get_tier(&result, HIGH_GFN + 101), TIER_NONE);
            assert_int_equal(get_tier(&result, HIGH_GFN + 102),
                             GUESTMEM_TIER_MAPPED);
        }
    }
}

static void test_free_ram_adds_few_pages_and_reads(void **state)
{
    const uint64_t frame_count = 1 << 21, high_memmap_gfn = MEMMAP_GFN + 2048;
    g_autoptr(Guest) guest = guest_new(&guest_configs[0], frame_count);

    for (uint64_t i = 0; i < frame_count - 1024; i += 1024) {
        guest_add_free_block(guest, HIGH_GFN + i, 10);
    }
    {
        g_auto(OrderResult) result = order_pages(guest);

        /* struct pages of frames soon to be allocated, long free, and in use */
        assert_int_equal(get_tier(&result, high_memmap_gfn + 1),
                         GUESTMEM_TIER_RECENT);
        assert_int_equal(get_tier(&result, high_memmap_gfn + frame_count / 128),
                         TIER_NONE);
        assert_int_equal(
            get_tier(&result, high_memmap_gfn + frame_count / 64 - 1),
            GUESTMEM_TIER_RECENT);
        assert_true(g_hash_table_size(result.ranks) < frame_count / 200);
        assert_true(guest->read_count < frame_count / 16);
    }
}

static void fill_table(Guest *guest, uint64_t table, int entry_count,
                       uint64_t entry)
{
    for (int i = 0; i < entry_count; i++) {
        guest_write(guest, get_frame_address(table) + i * 8, entry, 8);
    }
}

static void test_shared_and_cyclic_tables(void **state)
{
    g_autoptr(Guest) guest = guest_new(&guest_configs[2], HIGH_FRAME_COUNT);
    uint64_t root = guest_new_process(guest), table = root;
    uint64_t cyclic_root = guest_new_process(guest),
             cyclic_table = guest_alloc_frame(guest);

    /* 2^44 mappings of one frame. */
    for (int level = 4; level > 0; level--) {
        uint64_t next = guest_alloc_frame(guest);

        fill_table(guest, table, level == 4 ? 256 : 512,
                   next * FRAME_SIZE | PTE_PRESENT_ACCESSED);
        table = next;
    }
    fill_table(guest, table, 512, HIGH_GFN * FRAME_SIZE | PTE_PRESENT);
    fill_table(guest, cyclic_root, 256,
               cyclic_root * FRAME_SIZE | PTE_PRESENT_ACCESSED);
    fill_table(guest, cyclic_root, 128,
               cyclic_table * FRAME_SIZE | PTE_PRESENT_ACCESSED);
    fill_table(guest, cyclic_table, 512,
               cyclic_table * FRAME_SIZE | PTE_PRESENT_ACCESSED);
    /* Many entries that map the same GiB. */
    for (uint64_t i = 0; i < 2048; i++) {
        guest_map_page(guest, guest->root, VMALLOC_BASE + ((i + 1) << 30), 0, 2,
                       PTE_PRESENT_ACCESSED);
    }
    guest->view.note_size = 0;
    {
        g_auto(OrderResult) result = order_pages(guest);

        assert_int_equal(get_tier(&result, HIGH_GFN), GUESTMEM_TIER_MAPPED);
        assert_int_equal(get_tier(&result, cyclic_table), GUESTMEM_TIER_RECENT);
        assert_true(guest->read_count < 100000);
    }
}

static void test_random_corruption(void **state)
{
    for (int seed = 0; seed < 120; seed++) {
        g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
        g_autoptr(Guest) guest =
            seed % 2
                ? create_busy_guest(&guest_configs[seed / 2 % 4])
                : guest_new(&guest_configs[seed / 2 % 4], HIGH_FRAME_COUNT);

        for (int i = 0; i <= seed % 11; i++) {
            guest_corrupt_word(guest, rand);
        }
        {
            g_auto(OrderResult) result = order_pages(guest);

            /* Without the note, an encrypted CR3 points outside RAM. */
            assert_true(guest->config.sme_mask ||
                        g_hash_table_size(result.ranks));
            assert_true(guest->read_count < 200000);
        }
    }
}

static void test_unreadable_tables(void **state)
{
    const GuestmemCpu cpus[] = {
        { .cr0 = 0x10 },
        { .cr0 = 0x80000011,
          .cr3 = IMAGE_GFN * FRAME_SIZE,
          .cr4 = 0x20 }, /* PAE */
        { .cr0 = 0x80000011, .cr3 = 0xfee00000, .cr4 = 0x20, .efer = 0x500 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cpus); i++) {
        g_autoptr(Guest) guest = guest_new(&guest_configs[0], HIGH_FRAME_COUNT);

        guest->cpus[0] = guest->cpus[1] = cpus[i];
        assert_false(
            guestmem_order_pages(&guest->view, nullptr, nullptr, nullptr));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_address_spaces),
        cmocka_unit_test(test_resume_set),
        cmocka_unit_test(test_kernel_pages_in_direct_map),
        cmocka_unit_test(test_unmapped_page_cache),
        cmocka_unit_test(test_free_ram_adds_few_pages_and_reads),
        cmocka_unit_test(test_shared_and_cyclic_tables),
        cmocka_unit_test(test_random_corruption),
        cmocka_unit_test(test_unreadable_tables),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
