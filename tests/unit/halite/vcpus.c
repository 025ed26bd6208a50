/*
 * Threads that verify and rewrite test RAM, as vCPUs would
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/halite/vcpus.h"

#include <sys/mman.h>
#include <unistd.h>

static constexpr uint32_t VERSION_DISCARDED = UINT32_MAX;

static bool has_expected_content(const Vcpus *vcpus, uint32_t page)
{
    return vcpus->versions[page] == VERSION_DISCARDED
               ? guestmem_page_is_zero(
                     guestmem_ram_map_get_host(vcpus->ram_map, page))
               : fixture_page_has_version(vcpus->ram_map, page,
                                          vcpus->versions[page]);
}

static void access_page(Vcpus *vcpus, const GuestmemRegion *region,
                        uint32_t page, unsigned action)
{
    uint8_t *host = guestmem_region_get_host(region, page);

    if (action == 0 && vcpus->discard_cb && !region->host.shared &&
        region->is_main_ram) {
        vcpus->discard_cb(vcpus->opaque, host, GUESTMEM_PAGE_SIZE);
        madvise(host, GUESTMEM_PAGE_SIZE, MADV_DONTNEED);
        vcpus->versions[page] = VERSION_DISCARDED;
    } else if (action < 4) {
        fixture_generate_page(host, page, ++vcpus->versions[page]);
    } else {
        vcpus->mismatch_count += !has_expected_content(vcpus, page);
    }
    vcpus->step_count++;
}

static void *run_vcpu_thread(void *opaque)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    Vcpus *vcpus = opaque;
    unsigned vcpu_index, seed;

    pthread_mutex_lock(&lock);
    seed = vcpu_index = vcpus->started_count;
    g_array_index(vcpus->tids, int, vcpu_index) = gettid();
    vcpus->started_count++;
    pthread_mutex_unlock(&lock);

    while (!vcpus->is_running && !vcpus->should_stop) {
        g_usleep(100);
    }
    while (!vcpus->should_stop) {
        uint32_t page = rand_r(&seed) % vcpus->ram_map->end_page;
        const GuestmemRegion *region =
            guestmem_ram_map_find_by_page(vcpus->ram_map, page);

        if (region && GET_VCPU_INDEX(page) == vcpu_index) {
            access_page(vcpus, region, page, rand_r(&seed) % 8);
        }
    }
    return nullptr;
}

void vcpus_init(Vcpus *vcpus, const GuestmemRamMap *ram_map)
{
    *vcpus = (Vcpus){
        .ram_map = ram_map,
        .tids =
            g_array_set_size(g_array_new(false, true, sizeof(int)), VCPU_COUNT),
        .versions = g_new0(uint32_t, ram_map->end_page),
    };
    halite_threads_start(&vcpus->threads, VCPU_COUNT, "vcpu", run_vcpu_thread,
                         vcpus);
    while (vcpus->started_count < VCPU_COUNT) {
        g_usleep(100);
    }
}

void vcpus_wait_for_steps(Vcpus *vcpus, uint64_t step_count)
{
    vcpus->is_running = true;
    while (vcpus->step_count < step_count) {
        g_usleep(100);
    }
}

void vcpus_stop(Vcpus *vcpus)
{
    vcpus->should_stop = true;
    halite_threads_join(&vcpus->threads);
}

void vcpus_finish(Vcpus *vcpus)
{
    vcpus_stop(vcpus);
    assert_int_equal(vcpus->mismatch_count, 0);
    for (uint32_t page = 0; page < vcpus->ram_map->end_page; page++) {
        if (guestmem_ram_map_find_by_page(vcpus->ram_map, page) &&
            !has_expected_content(vcpus, page)) {
            fail_msg("page %u does not have the content of version %u", page,
                     vcpus->versions[page]);
        }
    }
    g_array_unref(vcpus->tids);
    g_free(vcpus->versions);
}
