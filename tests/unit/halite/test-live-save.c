/*
 * A live save that races with threads that read, write and discard RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/halite/vcpus.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static constexpr uint32_t PAGE_COUNT = 4001;
static constexpr uint64_t LARGE_BUFFER_SIZE = 1 << 30;
static constexpr uint64_t SMALL_BUFFER_SIZE = 5 << 20;

typedef struct Fixture {
    GuestmemRamMap *ram_map;
    TestImage *image;
    HaliteProgress progress;
    HaliteSave save;
    HaliteLiveSave *live_save;
    Vcpus vcpus;
} Fixture;

/* While set, every page is absent according to /proc/self/pagemap. */
static _Atomic bool pagemap_reports_absent;

/*
 * With 64-bit offsets this defines pread64().  Only pagemap is read at offsets
 * above 2 GiB.
 */
ssize_t pread(int fd, void *data, size_t size, off_t offset)
{
    ssize_t count = syscall(SYS_pread64, fd, data, size, offset);

    if (pagemap_reports_absent && offset > 1LL << 31 && count > 0) {
        memset(data, 0, count);
    }
    return count;
}

/* ThreadSanitizer records a write before it faults, and cannot see the MMU. */
void AnnotateBenignRaceSized(const char *file, int line, const void *address,
                             size_t size, const char *description)
    __attribute__((weak));

static void annotate_write_protection(const GuestmemRamMap *ram_map)
{
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        if (AnnotateBenignRaceSized) {
            AnnotateBenignRaceSized(__FILE__, __LINE__, region->host.base,
                                    region->host.size, "write-protected RAM");
        }
    }
}

static void discard_range(void *opaque, const void *host, size_t size)
{
    halite_live_save_discard_range(opaque, host, size);
}

static void start_with_method(Fixture *fixture, HaliteCowSnapshotMethod method,
                              bool keeps_checkpoint, unsigned trace_ms,
                              uint64_t buffer_size)
{
    HaliteLiveSaveOptions options = {
        .trace_ms = trace_ms,
        .buffer_size = buffer_size,
        .progress = &fixture->progress,
        .fatal_error_cb = fixture_abort_on_fatal_error,
        .method = method,
    };

    *fixture = (Fixture){ fixture_ram_new(PAGE_COUNT), fixture_image_new() };
    fixture_fill_ram(fixture->ram_map);
    if (method == HALITE_COW_SNAPSHOT_PROTECT) {
        annotate_write_protection(fixture->ram_map);
    }
    fixture_save_init(&fixture->save, fixture->ram_map,
                      fixture_create_sink(fixture->image, 0),
                      &fixture->progress);
    vcpus_init(&fixture->vcpus, fixture->ram_map);
    options.vcpu_tids = fixture->vcpus.tids;
    fixture->live_save = halite_live_save_new(
        fixture->ram_map,
        keeps_checkpoint ? fixture->save.machine.ram_map : nullptr,
        fixture_open_userfaultfd(), &options, nullptr);
    assert_non_null(fixture->live_save);
    fixture->save.live_save = fixture->vcpus.opaque = fixture->live_save;
    fixture->vcpus.discard_cb =
        method == HALITE_COW_SNAPSHOT_REMAP ? discard_range : nullptr;
    fixture->vcpus.is_running = true;
}

static void start_live_save(Fixture *fixture, bool keeps_checkpoint,
                            unsigned trace_ms, uint64_t buffer_size)
{
    start_with_method(fixture, HALITE_COW_SNAPSHOT_REMAP, keeps_checkpoint,
                      trace_ms, buffer_size);
}

static void finish_live_save(Fixture *fixture, bool unpinned)
{
    assert_true(halite_live_save_end_blocking(fixture->live_save, unpinned));
    vcpus_finish(&fixture->vcpus);
    halite_live_save_free(fixture->live_save);
    halite_save_clear(&fixture->save);
    fixture_image_free(fixture->image);
    fixture_ram_free(fixture->ram_map);
}

static void test_image_holds_the_checkpoint(void **state)
{
    const uint64_t buffer_sizes[] = { LARGE_BUFFER_SIZE, SMALL_BUFFER_SIZE };

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(buffer_sizes); i++) {
        Fixture fixture;

        start_with_method(&fixture,
                          i % 2 ? HALITE_COW_SNAPSHOT_PROTECT
                                : HALITE_COW_SNAPSHOT_REMAP,
                          true, 20, buffer_sizes[i / 2]);
        vcpus_wait_for_steps(&fixture.vcpus, 20);
        assert_true(fixture_save_run(&fixture.save, nullptr));
        fixture_assert_image_loads(fixture.image, PAGE_COUNT);
        assert_in_range(fixture.progress.buffer_peak_bytes, 1,
                        buffer_sizes[i / 2]);
        finish_live_save(&fixture, false);
    }
}

static void test_image_is_complete_if_pagemap_is_wrong(void **state)
{
    Fixture fixture;

    pagemap_reports_absent = true;
    start_live_save(&fixture, true, 0, LARGE_BUFFER_SIZE);
    assert_true(fixture_save_run(&fixture.save, nullptr));
    fixture_assert_image_loads(fixture.image, PAGE_COUNT);
    finish_live_save(&fixture, false);
    pagemap_reports_absent = false;
}

/* Removes the protection of one page, as ksmd does when it merges it. */
static void test_lost_write_protection_is_detected(void **state)
{
    GuestmemRamMap *ram_map = fixture_ram_new(PAGE_COUNT);
    g_autoptr(GuestmemRamMap) checkpoint = guestmem_ram_map_copy(ram_map);
    HaliteCowSnapshot *snapshot;

    ram_map->regions->host.base[0] = 1;
    snapshot = halite_cow_snapshot_new(HALITE_COW_SNAPSHOT_PROTECT, ram_map,
                                       checkpoint, fixture_open_userfaultfd(),
                                       fixture_abort_on_fatal_error, nullptr);
    assert_true(halite_userfault_write_protect(
        halite_cow_snapshot_get_userfault(snapshot),
        ram_map->regions->host.base, 1, false, nullptr));
    assert_false(halite_cow_snapshot_end_blocking(snapshot, false));
    halite_cow_snapshot_free(snapshot);
    fixture_ram_free(ram_map);
}

static void test_traced_block_has_pages_of_one_vcpu(void **state)
{
    g_autoptr(HaliteIndex) index = nullptr;
    unsigned block_counts[VCPU_COUNT] = { 0 };
    HaliteReader *reader;
    Fixture fixture;

    start_live_save(&fixture, true, 600000, LARGE_BUFFER_SIZE);
    vcpus_wait_for_steps(&fixture.vcpus, 5000);
    vcpus_stop(&fixture.vcpus);
    assert_int_equal(fixture.progress.vcpu_faults, fixture.progress.faults);
    fixture.save.traced_order = halite_live_save_take_trace(fixture.live_save);
    fixture.save.live_save = nullptr;
    assert_true(fixture_save_run(&fixture.save, nullptr));

    reader = fixture_reader_new(fixture.image->bytes->str,
                                fixture.image->bytes->len);
    assert_true(halite_reader_read_head(reader, nullptr));
    index = halite_reader_seek_tail(reader, nullptr);
    for (uint32_t n = 0; n < index->blocks->len; n++) {
        const HaliteIndexBlock *block = halite_index_get_block(index, n);
        const uint32_t *pages =
            &halite_index_get_page(index, block->first_slot);

        for (unsigned i = 0;
             block->tier == HALITE_TIER_TRACED && i < block->page_count; i++) {
            assert_int_equal(GET_VCPU_INDEX(pages[i]),
                             GET_VCPU_INDEX(pages[0]));
            block_counts[GET_VCPU_INDEX(pages[0])] += !i;
        }
    }
    assert_true(block_counts[0] && block_counts[1] && block_counts[2]);
    fixture_reader_free(reader);
    finish_live_save(&fixture, false);
}

static void test_write_error_at_each_point_preserves_ram(void **state)
{
    bool ok = false;

    for (int write_count = 0; !ok; write_count++) {
        Fixture fixture;

        start_live_save(&fixture, true, 5,
                        write_count % 2 ? SMALL_BUFFER_SIZE
                                        : LARGE_BUFFER_SIZE);
        fixture.image->remaining_write_count = write_count;
        ok = fixture_save_run(&fixture.save, nullptr);
        assert_true(!ok || write_count > 2);
        finish_live_save(&fixture, false);
    }
}

static void *run_unstall_thread(void *opaque)
{
    Fixture *fixture = opaque;

    /* More steps than the buffer has pages. */
    vcpus_wait_for_steps(&fixture->vcpus, 4 * PAGE_COUNT);
    fixture->image->is_stalled = false;
    return nullptr;
}

static void test_stalled_write_does_not_block_vcpus(void **state)
{
    g_autoptr(GError) error = nullptr;
    HaliteThreads helper;
    Fixture fixture;

    start_live_save(&fixture, true, 0, SMALL_BUFFER_SIZE);
    fixture.image->is_stalled = true;
    halite_threads_start(&helper, 1, "unstall", run_unstall_thread, &fixture);
    assert_false(fixture_save_run(&fixture.save, &error));
    assert_non_null(strstr(error->message, "too slow"));
    halite_threads_join(&helper);
    finish_live_save(&fixture, false);
}

static void test_memfd_discard_fails_the_save(void **state)
{
    g_autoptr(GError) error = nullptr;
    Fixture fixture;

    start_live_save(&fixture, true, 0, LARGE_BUFFER_SIZE);
    halite_live_save_discard_range(
        fixture.live_save,
        guestmem_ram_map_find_by_name(fixture.ram_map, "memfd")->host.base,
        GUESTMEM_PAGE_SIZE);
    assert_false(fixture_save_run(&fixture.save, &error));
    assert_non_null(strstr(error->message, "discarded"));
    finish_live_save(&fixture, false);
}

static void test_trace_without_checkpoint_preserves_ram(void **state)
{
    for (int unpinned = 0; unpinned < 2; unpinned++) {
        Fixture fixture;

        start_live_save(&fixture, false, 600000, LARGE_BUFFER_SIZE);
        vcpus_wait_for_steps(&fixture.vcpus, 3000);
        if (unpinned) {
            vcpus_stop(&fixture.vcpus);
        }
        finish_live_save(&fixture, unpinned);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_image_holds_the_checkpoint),
        cmocka_unit_test(test_image_is_complete_if_pagemap_is_wrong),
        cmocka_unit_test(test_lost_write_protection_is_detected),
        cmocka_unit_test(test_traced_block_has_pages_of_one_vcpu),
        cmocka_unit_test(test_write_error_at_each_point_preserves_ram),
        cmocka_unit_test(test_stalled_write_does_not_block_vcpus),
        cmocka_unit_test(test_memfd_discard_fails_the_save),
        cmocka_unit_test(test_trace_without_checkpoint_preserves_ram),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
