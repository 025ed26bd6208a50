/*
 * Threads that verify and rewrite test RAM, as vCPUs would
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_HALITE_VCPUS_H
#define TESTS_UNIT_HALITE_VCPUS_H

#include "tests/unit/image/fixture.h"
#include "util/thread.h"

#define VCPU_COUNT 3

/* vCPU n owns the memory blocks whose index is n modulo VCPU_COUNT. */
#define GET_VCPU_INDEX(page) ((page) / HALITE_MEMORY_BLOCK_PAGES % VCPU_COUNT)

/* Call before the pages of one memory block are discarded. */
typedef void VcpusDiscardFn(void *opaque, const void *host, size_t size);

typedef struct Vcpus {
    const GuestmemRamMap *ram_map;
    GArray *tids; /* the thread id of each vCPU */
    VcpusDiscardFn *discard_cb;
    void *opaque;

    HaliteThreads threads;
    uint32_t *versions;
    _Atomic unsigned started_count, mismatch_count;
    _Atomic uint64_t step_count;
    _Atomic bool is_running, should_stop;
} Vcpus;

/* The threads wait until @is_running is set; RAM must be filled by then. */
void vcpus_init(Vcpus *vcpus, const GuestmemRamMap *ram_map);
void vcpus_wait_for_steps(Vcpus *vcpus, uint64_t step_count);
void vcpus_stop(Vcpus *vcpus);

/*
 * Assert that no read saw wrong content, verify every page, and free @vcpus'
 * members.
 */
void vcpus_finish(Vcpus *vcpus);

#endif
