/*
 * Tests of memory and CPU limits, with mock /proc and cgroup trees
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/* clang-format off */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
/* clang-format on */

#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "util/budget.h"
#include "util/cpu-count.h"
#include "util/error.h"
#include "util/headroom.h"

static constexpr uint64_t MIB = 1ULL << 20;
#define CGROUP_V1 "sys/fs/cgroup/memory/"
#define CGROUP_V2 "sys/fs/cgroup/"

static void write_file(const char *root, const char *name, const char *content)
{
    g_autofree char *path = g_build_filename(root, name, nullptr);
    g_autofree char *directory = g_path_get_dirname(path);

    assert_int_equal(g_mkdir_with_parents(directory, 0700), 0);
    assert_true(g_file_set_contents(path, content, -1, nullptr));
}

static void write_mib(const char *root, const char *name, uint64_t size_mib)
{
    g_autofree char *text = g_strdup_printf("%" PRIu64 "\n", size_mib * MIB);

    write_file(root, name, text);
}

static void write_meminfo(const char *root, unsigned free_swap_mib)
{
    g_autofree char *text = g_strdup_printf(
        "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\nSwapFree: %u kB\n",
        free_swap_mib << 10);

    write_file(root, "proc/meminfo", text);
}

static int create_root_directory(void **state)
{
    *state = g_dir_make_tmp("halite-XXXXXX", nullptr);
    write_meminfo(*state, 0);
    return 0;
}

static int remove_entry(const char *path, const struct stat *st, int type,
                        struct FTW *walk)
{
    return remove(path);
}

static int remove_root_directory(void **state)
{
    g_autofree char *root = *state;

    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void assert_headroom(const char *root, bool memory_locked,
                            uint64_t hard_mib, uint64_t soft_mib,
                            const char *limit_name)
{
    HaliteHeadroom headroom = halite_headroom_read(root, memory_locked);

    assert_int_equal(headroom.hard_size, hard_mib * MIB);
    assert_int_equal(headroom.soft_size, soft_mib * MIB);
    assert_non_null(strstr(headroom.limit_name, limit_name));
}

static void test_host_limit_applies_without_cgroup(void **state)
{
    assert_headroom(*state, false, 4096, 4096, "host");
    write_meminfo(*state, 100);
    assert_headroom(*state, false, 4196, 4096, "host");
}

static void test_tightest_v2_ancestor_limit_applies(void **state)
{
    const char *root = *state;

    write_file(root, "proc/self/cgroup", "0::/slice/a:b.scope/emulator\n");
    write_file(root, CGROUP_V2 "slice/a:b.scope/emulator/memory.max", "max\n");
    write_mib(root, CGROUP_V2 "slice/a:b.scope/memory.max", 1000);
    write_mib(root, CGROUP_V2 "slice/a:b.scope/memory.current", 900);
    assert_headroom(root, false, 100, 100, "cgroup");

    write_file(root, CGROUP_V2 "slice/a:b.scope/memory.stat",
               "anon 1\nshmem 99999999\ninactive_file 20971520\n"
               "active_file 10485760\n");
    assert_headroom(root, false, 130, 130, "cgroup");

    write_mib(root, CGROUP_V2 "slice/memory.max", 2000);
    write_mib(root, CGROUP_V2 "slice/memory.current", 1920);
    write_mib(root, CGROUP_V2 "slice/memory.high", 1950);
    assert_headroom(root, false, 80, 30, "cgroup");

    write_meminfo(root, 500);
    assert_headroom(root, false, 580, 30, "cgroup");
    write_mib(root, CGROUP_V2 "slice/memory.swap.max", 50);
    write_mib(root, CGROUP_V2 "slice/memory.swap.current", 10);
    assert_headroom(root, false, 120, 30, "cgroup");

    write_mib(root, CGROUP_V2 "slice/memory.current", 2100);
    assert_headroom(root, false, 40, 0, "cgroup");
}

static void test_v1_subtree_mounted_in_container(void **state)
{
    const char *root = *state;

    write_file(root, "proc/self/cgroup",
               "5:cpu:/\n4:blkio,memory:/docker/abc\n0::/\n");
    write_file(root, CGROUP_V1 "memory.limit_in_bytes",
               "9223372036854771712\n");
    assert_headroom(root, false, 4096, 4096, "host");

    write_mib(root, CGROUP_V1 "memory.limit_in_bytes", 1000);
    write_mib(root, CGROUP_V1 "memory.usage_in_bytes", 900);
    write_meminfo(root, 500);
    assert_headroom(root, false, 600, 100, "cgroup");
    write_mib(root, CGROUP_V1 "memory.memsw.limit_in_bytes", 1100);
    write_mib(root, CGROUP_V1 "memory.memsw.usage_in_bytes", 950);
    assert_headroom(root, false, 150, 100, "cgroup");
    write_file(root, CGROUP_V1 "memory.swappiness", "0\n");
    assert_headroom(root, false, 100, 100, "cgroup");
}

static void test_unreadable_limit_disables_optional_memory(void **state)
{
    write_file(*state, "proc/self/cgroup", "0::/\n");
    write_file(*state, CGROUP_V2 "memory.max/not-a-file", "");
    assert_headroom(*state, false, 4096, 0, "host");
}

static void test_memlock_limit_applies_to_locked_memory(void **state)
{
    struct rlimit limit;

    getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = 0;
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    write_file(*state, "proc/self/status", "Name: x\nCapEff:\t0000\n");
    assert_headroom(*state, false, 4096, 4096, "host");
    assert_headroom(*state, true, 0, 0, "RLIMIT_MEMLOCK");
    write_file(*state, "proc/self/status", "Name: x\nCapEff:\t4000\n");
    assert_headroom(*state, true, 4096, 4096, "host");
}

static void test_reservations_accumulate(void **state)
{
    uint64_t size = halite_headroom_read("", false).hard_size / 3 * 2;
    g_auto(HaliteReservation) first = { 0 }, second = { 0 };
    g_autoptr(GError) error = nullptr;

    assert_true(halite_budget_reserve(&first, size, "one", nullptr));
    assert_false(halite_budget_reserve(&second, size, "another", &error));
    assert_non_null(strstr(error->message, "not enough memory for another"));
    assert_true(g_error_matches(error, HALITE_ERROR, HALITE_ERROR_SYSTEM));
    halite_budget_release(&first);
    assert_true(halite_budget_reserve(&second, size, "another", nullptr));
}

static uint64_t resident_size;

static uint64_t get_ram_size(void)
{
    return 1ULL << 50;
}

static uint64_t get_resident_size(void)
{
    return resident_size;
}

static bool is_memory_locked(void)
{
    return false;
}

static void test_non_resident_guest_ram_reduces_optional_memory(void **state)
{
    const HaliteBudgetGuest guest = { get_ram_size, get_resident_size,
                                      is_memory_locked };
    g_auto(HaliteReservation) running = { 0 };
    g_auto(HaliteReservation) stopped = { .guest_stopped = true };

    halite_budget_set_guest(&guest);
    assert_true(halite_budget_reserve(&running, MIB, "required", nullptr));
    assert_int_equal(halite_budget_reserve_optional(&running, MIB, 3), 0);
    assert_int_equal(halite_budget_reserve_optional(&stopped, MIB, 3), 3);
    resident_size = get_ram_size();
    assert_int_equal(halite_budget_reserve_optional(&running, MIB, 3), 3);
    assert_int_equal(running.size, 4 * MIB);
    halite_budget_set_guest(nullptr);
}

static void test_tightest_cpu_quota_applies(void **state)
{
    assert_int_equal(halite_read_cpu_quota(*state), UINT_MAX);

    write_file(*state, "proc/self/cgroup", "0::/slice/vm\n");
    write_file(*state, CGROUP_V2 "slice/vm/cpu.max", "max 100000\n");
    assert_int_equal(halite_read_cpu_quota(*state), UINT_MAX);
    write_file(*state, CGROUP_V2 "slice/cpu.max", "4000000 100000\n");
    assert_int_equal(halite_read_cpu_quota(*state), 40);
    write_file(*state, CGROUP_V2 "slice/vm/cpu.max", "125000 50000\n");
    assert_int_equal(halite_read_cpu_quota(*state), 3);

    write_file(*state, "proc/self/cgroup", "3:cpu,cpuacct:/vm\n0::/\n");
    write_file(*state, CGROUP_V2 "cpu/vm/cpu.cfs_period_us", "100000\n");
    write_file(*state, CGROUP_V2 "cpu/vm/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(halite_read_cpu_quota(*state), UINT_MAX);
    write_file(*state, CGROUP_V2 "cpu/vm/cpu.cfs_quota_us", "1000\n");
    assert_int_equal(halite_read_cpu_quota(*state), 1);
}

#define TEST_WITH_ROOT(test)                                     \
    cmocka_unit_test_setup_teardown(test, create_root_directory, \
                                    remove_root_directory)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH_ROOT(test_host_limit_applies_without_cgroup),
        TEST_WITH_ROOT(test_tightest_v2_ancestor_limit_applies),
        TEST_WITH_ROOT(test_v1_subtree_mounted_in_container),
        TEST_WITH_ROOT(test_unreadable_limit_disables_optional_memory),
        TEST_WITH_ROOT(test_memlock_limit_applies_to_locked_memory),
        TEST_WITH_ROOT(test_tightest_cpu_quota_applies),
        cmocka_unit_test(test_reservations_accumulate),
        cmocka_unit_test(test_non_resident_guest_ram_reduces_optional_memory),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
