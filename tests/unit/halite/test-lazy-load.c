/*
 * A lazy load, raced by threads that read, write and discard
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/halite/vcpus.h"

#include "halite/restore/lazy-load.h"

constexpr uint32_t PAGE_COUNT = 3001;

static void discard_range(void *opaque, const void *host, size_t size)
{
    halite_lazy_load_discard_range(opaque, host, size);
}

static void count_event(void *opaque)
{
    ++*(_Atomic int *)opaque;
}

/*
 * For @step_count steps only faults load pages; then the installers race them.
 */
static void run_lazy_load(const TestImage *image, uint64_t step_count,
                          HaliteProgress *progress)
{
    HaliteReader *reader =
        fixture_reader_new(image->bytes->str, image->bytes->len);
    GuestmemRamMap *ram = fixture_ram_new(PAGE_COUNT);
    g_autoptr(HaliteIndex) index = nullptr;
    g_autoptr(GArray) order = nullptr;
    _Atomic int event_count = 0;
    HaliteLazyLoadOptions options = {
        .record_time_ms = 600000,
        .progress = progress,
        .fatal_error_cb = fixture_abort_on_fatal_error,
        .file_released_cb = count_event,
        .finished_cb = count_event,
        .opaque = &event_count,
    };
    HaliteLazyLoad *lazy;
    Vcpus vcpus;

    vcpus_init(&vcpus, ram);
    options.vcpu_tids = vcpus.tids;
    assert_true(halite_reader_read_head(reader, nullptr) &&
                fixture_bind_ram(reader, ram));
    index = halite_reader_seek_tail_without_lists(reader, nullptr);
    lazy = halite_lazy_load_new(reader, index, fixture_open_userfaultfd(),
                                &options, nullptr);
    assert_true(halite_lazy_load_start_blocking(lazy, nullptr));
    vcpus.discard_cb = discard_range;
    vcpus.opaque = lazy;
    vcpus_wait_for_steps(&vcpus, step_count);
    assert_int_equal(progress->remaining_bytes, progress->total_bytes);

    halite_lazy_load_raise_priority(lazy);
    while (event_count < 2) {
        g_usleep(1000);
    }
    vcpus_finish(&vcpus);
    assert_int_equal(progress->remaining_bytes, 0);
    order = halite_lazy_load_get_order(lazy);
    assert_true(order->len >= progress->traced_faults);
    assert_int_equal(progress->vcpu_faults, progress->traced_faults);
    halite_lazy_load_free(lazy);
    fixture_reader_free(reader);
    fixture_ram_free(ram);
}

static void test_faults_installers_and_discards_preserve_content(void **state)
{
    g_autoptr(TestImage) image =
        fixture_create_image(PAGE_COUNT, HALITE_CODEC_ID_ZSTD);

    for (uint64_t step_count = 1; step_count <= 10000; step_count *= 10) {
        HaliteProgress progress = { 0 };

        run_lazy_load(image, step_count, &progress);
        assert_true(step_count < 100 ||
                    (progress.disk_faults && progress.prefetch_hits));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_faults_installers_and_discards_preserve_content),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
