/*
 * A sender and a receiver, each with RAM and a disk, connected in one process
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_MIGRATE_MIG_FIXTURE_H
#define TESTS_UNIT_MIGRATE_MIG_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "migrate-mig/transport/receiver.h"
#include "migrate-mig/transport/sender.h"

typedef struct Fixture Fixture;

typedef struct FixtureEndpoint {
    Fixture *fixture;
    uint8_t *ram, *disk; /* of the same size */
    bool is_disk_unreadable;
} FixtureEndpoint;

struct Fixture {
    GRand *random;
    uint32_t page_count;
    uint64_t history_size, memory_size; /* of each end */
    uint64_t stock_bytes;               /* as the receiver reports them */
    FixtureEndpoint source, destination;
    HmigCatalog catalog;
    HmigSender *sender;
    HmigReceiver *receiver;
    GString *stream;              /* all fragments sent so far */
    bool drop_rejections;         /* discard REJECTED replies */
    _Atomic bool has_reply_error; /* the sender has refused a reply */
};

/*
 * Both ends have the same random disk.  The source's RAM is zero, and the
 * destination's is filled with 0xdd.
 */
Fixture *fixture_new(uint32_t page_count, uint32_t seed);
void fixture_free(Fixture *fixture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fixture, fixture_free)

static inline uint8_t *fixture_get_page(uint8_t *memory, uint32_t page)
{
    return memory + page * GUESTMEM_PAGE_SIZE;
}

uint32_t fixture_get_random(Fixture *fixture, uint32_t limit);
void fixture_fill_random(Fixture *fixture, uint8_t *bytes, size_t size);

/* Modify a page of source RAM with a random pattern that MiG can encode. */
void fixture_modify_page(Fixture *fixture, uint32_t page);

/* Catalog the source's disk, and connect the ends. */
void fixture_start(Fixture *fixture, int level);
HmigGuest fixture_get_guest(FixtureEndpoint *endpoint);

/* Send pages, and wait until none can need a retry. */
void fixture_send_pages(Fixture *fixture, uint32_t first_page,
                        uint32_t page_count);

/* End the stream.  Return the receiver's error, or NULL. */
GError *fixture_finish(Fixture *fixture);

/* The same, but assert success and equal RAM. */
HmigStatus fixture_finish_and_verify(Fixture *fixture);
bool fixture_is_ram_equal(const Fixture *fixture);

/*
 * A compressor for both directions, and a batch, for the default history size
 */
HmigCompressor *fixture_new_compressor(void);
HmigBatch *fixture_new_batch(void);

/* Compress @batch at @level into a frame that is not finalized. */
GString *fixture_compress_batch(HmigBatch *batch, HmigCompressor *compressor,
                                int level);

#define FIXTURE_RECORDING_SEED 7
#define FIXTURE_FUZZ_PAGE_COUNT 12

/*
 * Return a fixture that has recorded a complete stream, and freed its sender.
 */
Fixture *fixture_new_recorded(uint32_t page_count, int level);

/*
 * Return a GString for each frame.  A frame with an invalid size extends to the
 * end of @stream.
 */
GPtrArray *fixture_split_frames(const void *stream, size_t size);

/* Pass @frames to a new receiver, and return its error or NULL. */
GError *fixture_replay(Fixture *fixture, const GPtrArray *frames);

#endif
