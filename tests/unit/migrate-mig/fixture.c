/*
 * A sender and a receiver, each with RAM and a disk, connected in one process
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

#include <string.h>

#include "migrate-mig/codec/history.h"

#define BATCH_SLOTS \
    hmig_history_get_batch_slots(hmig_history_count_slots(HMIG_HISTORY_MIN))

uint32_t fixture_get_random(Fixture *fixture, uint32_t limit)
{
    return g_rand_int_range(fixture->random, 0, limit);
}

void fixture_fill_random(Fixture *fixture, uint8_t *bytes, size_t size)
{
    uint64_t state = g_rand_int(fixture->random) | 1ULL << 40;

    for (size_t offset = 0; offset < size; offset += sizeof(state)) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        memcpy(bytes + offset, &state, MIN(sizeof(state), size - offset));
    }
}

Fixture *fixture_new(uint32_t page_count, uint32_t seed)
{
    Fixture *fixture = g_new(Fixture, 1);
    size_t size = page_count * GUESTMEM_PAGE_SIZE;

    *fixture = (Fixture){
        .random = g_rand_new_with_seed(seed),
        .page_count = page_count,
        .history_size = HMIG_HISTORY_MIN,
        .memory_size = UINT64_MAX,
        .source = { fixture, g_malloc0(size), g_malloc(size) },
        .destination = { fixture, memset(g_malloc(size), 0xdd, size) },
        .stream = g_string_new(nullptr),
    };
    fixture_fill_random(fixture, fixture->source.disk, size);
    fixture->destination.disk = g_memdup2(fixture->source.disk, size);
    /* The catalog is large enough never to evict an entry. */
    assert_true(hmig_catalog_init(&fixture->catalog, 16 * page_count, nullptr));
    return fixture;
}

void fixture_free(Fixture *fixture)
{
    if (fixture->receiver) {
        hmig_receiver_finish_blocking(fixture->receiver, nullptr, nullptr);
    }
    g_clear_pointer(&fixture->sender, hmig_sender_free);
    hmig_catalog_clear(&fixture->catalog);
    g_string_free(fixture->stream, true);
    g_free(fixture->source.ram);
    g_free(fixture->source.disk);
    g_free(fixture->destination.ram);
    g_free(fixture->destination.disk);
    g_rand_free(fixture->random);
    g_free(fixture);
}

void fixture_modify_page(Fixture *fixture, uint32_t page)
{
    uint8_t *bytes = fixture_get_page(fixture->source.ram, page);
    uint8_t *source = fixture_get_random(fixture, 2) ? fixture->source.ram
                                                     : fixture->source.disk;
    uint32_t size = 1 + fixture_get_random(fixture, GUESTMEM_PAGE_SIZE);

    switch (fixture_get_random(fixture, 8)) {
    case 0:
        memset(bytes, fixture_get_random(fixture, 2) * 0xff,
               GUESTMEM_PAGE_SIZE);
        break;
    case 1:
        fixture_fill_random(fixture, bytes, GUESTMEM_PAGE_SIZE);
        break;
    case 2:
    case 3:
        memmove(bytes,
                fixture_get_page(
                    source, fixture_get_random(fixture, fixture->page_count)),
                GUESTMEM_PAGE_SIZE);
        break;
    case 4:
        memmove(bytes +
                    fixture_get_random(fixture, GUESTMEM_PAGE_SIZE - size + 1),
                source + fixture_get_random(fixture, (fixture->page_count - 1) *
                                                         GUESTMEM_PAGE_SIZE),
                size);
        break;
    case 5: /* an array of structures that point to each other */
        for (size_t i = 0, word_count = 1 + size % 40;
             i < GUESTMEM_PAGE_SIZE / 8; i++) {
            uint64_t word =
                (i % word_count + 1) * 0x9e3779b97f4a7c15 + i * 8 + page;

            memcpy(bytes + i * 8, &word, 8);
        }
        break;
    default:
        for (uint32_t i = 0; i <= size % 16; i++) {
            bytes[fixture_get_random(fixture, GUESTMEM_PAGE_SIZE)]++;
        }
    }
}

static uint8_t *get_host_address(void *opaque, uint32_t page)
{
    FixtureEndpoint *endpoint = opaque;

    g_assert(page < endpoint->fixture->page_count);
    return fixture_get_page(endpoint->ram, page);
}

static void read_disk(void *opaque, HmigReference *references, size_t count)
{
    FixtureEndpoint *endpoint = opaque;

    for (HmigReference *reference = references; reference < references + count;
         reference++) {
        reference->is_read =
            !endpoint->is_disk_unreadable &&
            HMIG_LAYER_SOURCE_INDEX(reference->layer_id) == 0 &&
            reference->sector <=
                (endpoint->fixture->page_count - 1) * HMIG_PAGE_SECTORS;
        if (reference->is_read) {
            memcpy(reference->content,
                   endpoint->disk + reference->sector * HMIG_SECTOR_SIZE,
                   GUESTMEM_PAGE_SIZE);
        }
    }
}

static void check_location(void *opaque, uint32_t page, HmigLocation location)
{
    FixtureEndpoint *endpoint = opaque;

    g_assert(!memcmp(get_host_address(endpoint, page),
                     endpoint->disk + location.sector * HMIG_SECTOR_SIZE,
                     GUESTMEM_PAGE_SIZE));
}

static void deliver_reply(void *opaque, const HmigReply *reply, size_t size)
{
    Fixture *fixture = ((FixtureEndpoint *)opaque)->fixture;

    if (fixture->sender &&
        !(fixture->drop_rejections && reply->type == HMIG_REPLY_REJECTED) &&
        !hmig_sender_handle_reply(fixture->sender, reply, size, nullptr)) {
        fixture->has_reply_error = true;
    }
}

HmigGuest fixture_get_guest(FixtureEndpoint *endpoint)
{
    return (HmigGuest){ endpoint->fixture->page_count, get_host_address,
                        read_disk, check_location, endpoint };
}

static HmigLimits get_limits(const Fixture *fixture, HmigSide side)
{
    HmigLimits limits = hmig_limits_get_preferred(side, fixture->page_count,
                                                  fixture->history_size, 0);

    hmig_limits_reduce(&limits, fixture->memory_size);
    return limits;
}

static HmigReceiver *create_receiver(Fixture *fixture)
{
    HmigGuest guest = fixture_get_guest(&fixture->destination);
    HmigLimits limits = get_limits(fixture, HMIG_SIDE_DESTINATION);

    return hmig_receiver_new(&guest, &limits, deliver_reply);
}

void fixture_start(Fixture *fixture, int level)
{
    HmigSenderConfig config = {
        .guest = fixture_get_guest(&fixture->source),
        .catalog = &fixture->catalog,
        .limits = get_limits(fixture, HMIG_SIDE_SOURCE),
        .techniques = ~0U,
        .level = level,
    };

    for (uint32_t page = 0; page < fixture->page_count; page++) {
        HmigLocation location = { HMIG_LAYER_ID(0, page >=
                                                       fixture->page_count / 2),
                                  page * HMIG_PAGE_SECTORS };

        hmig_catalog_add(&fixture->catalog, location,
                         fixture_get_page(fixture->source.disk, page), true);
    }
    fixture->sender = hmig_sender_new(&config, nullptr);
    fixture->receiver = create_receiver(fixture);
}

static void transfer_fragment(Fixture *fixture)
{
    const uint8_t *fragment;
    size_t size = hmig_sender_get_fragment(fixture->sender, &fragment);

    if (!size) {
        hmig_sender_wait(fixture->sender, 5);
        return;
    }
    g_string_append_len(fixture->stream, (const char *)fragment, size);
    if (hmig_receiver_add_fragment(fixture->receiver, fragment, size)) {
        hmig_receiver_submit_blocking(fixture->receiver);
    }
}

void fixture_send_pages(Fixture *fixture, uint32_t first_page,
                        uint32_t page_count)
{
    HmigSender *sender = fixture->sender;

    while ((page_count || !hmig_sender_is_acknowledged(sender)) &&
           !fixture->has_reply_error) {
        uint32_t chunk[HMIG_CHUNK_PAGES], chunk_length = 0;

        if (!hmig_sender_has_capacity(sender)) {
            transfer_fragment(fixture);
        } else if (hmig_sender_retry_rejected(sender)) {
            continue;
        } else if (page_count) {
            for (; page_count && chunk_length < HMIG_CHUNK_PAGES;
                 page_count--) {
                chunk[chunk_length++] = first_page++;
            }
            hmig_sender_add_pages(sender, chunk, chunk_length);
        } else {
            hmig_sender_flush(sender);
            transfer_fragment(fixture);
        }
    }
}

GError *fixture_finish(Fixture *fixture)
{
    GError *error = nullptr;

    hmig_sender_end(fixture->sender);
    while (!hmig_sender_is_drained(fixture->sender)) {
        transfer_fragment(fixture);
    }
    hmig_receiver_finish_blocking(g_steal_pointer(&fixture->receiver),
                                  &fixture->stock_bytes, &error);
    return error;
}

bool fixture_is_ram_equal(const Fixture *fixture)
{
    return !memcmp(fixture->source.ram, fixture->destination.ram,
                   fixture->page_count * GUESTMEM_PAGE_SIZE);
}

HmigStatus fixture_finish_and_verify(Fixture *fixture)
{
    g_autoptr(GError) error = fixture_finish(fixture);

    assert_string_equal(error ? error->message : "", "");
    assert_false(fixture->has_reply_error);
    assert_true(fixture_is_ram_equal(fixture));
    return hmig_sender_get_status(fixture->sender);
}

HmigCompressor *fixture_new_compressor(void)
{
    size_t size = hmig_batch_get_max_size(BATCH_SLOTS);

    return hmig_compressor_new(
        MAX(hmig_compressor_get_compress_workspace_size(1, size),
            hmig_compressor_get_decompress_workspace_size(size)));
}

HmigBatch *fixture_new_batch(void)
{
    return hmig_batch_new(BATCH_SLOTS);
}

GString *fixture_compress_batch(HmigBatch *batch, HmigCompressor *compressor,
                                int level)
{
    static const _Atomic bool is_cancelled;
    GString *frame = g_string_new(nullptr);
    HmigBuffer buffer;

    hmig_batch_account_page(batch, HMIG_PAGE_KIND_PLAIN);
    g_string_set_size(frame, hmig_batch_get_frame_size(batch));
    buffer = (HmigBuffer){ (uint8_t *)frame->str, 0, frame->len };
    hmig_batch_compress(batch, &buffer, compressor, level, &is_cancelled);
    return g_string_truncate(frame, buffer.len);
}

Fixture *fixture_new_recorded(uint32_t page_count, int level)
{
    Fixture *fixture = fixture_new(page_count, FIXTURE_RECORDING_SEED);

    fixture_start(fixture, level);
    for (int round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < (round ? page_count : 4 * page_count); i++) {
            fixture_modify_page(fixture,
                                fixture_get_random(fixture, page_count));
        }
        fixture_send_pages(fixture, 0, page_count);
    }
    fixture_finish_and_verify(fixture);
    g_clear_pointer(&fixture->sender, hmig_sender_free);
    return fixture;
}

static void free_frame(void *frame)
{
    g_string_free(frame, true);
}

GPtrArray *fixture_split_frames(const void *stream, size_t size)
{
    GPtrArray *frames = g_ptr_array_new_with_free_func(free_frame);

    for (const char *next = stream, *limit = next + size; next < limit;) {
        uint32_t length = 0;

        memcpy(&length, next, MIN(sizeof(length), limit - next));
        length = MIN(length ?: UINT32_MAX, limit - next);
        g_ptr_array_add(frames, g_string_new_len(next, length));
        next += length;
    }
    return frames;
}

GError *fixture_replay(Fixture *fixture, const GPtrArray *frames)
{
    HmigReceiver *receiver = create_receiver(fixture);
    GError *error = nullptr;

    memset(fixture->destination.ram, 0xdd,
           fixture->page_count * GUESTMEM_PAGE_SIZE);
    for (unsigned i = 0; i < frames->len; i++) {
        const GString *frame = frames->pdata[i];

        if (hmig_receiver_add_fragment(receiver, (uint8_t *)frame->str,
                                       frame->len)) {
            hmig_receiver_submit_blocking(receiver);
        }
    }
    hmig_receiver_finish_blocking(receiver, nullptr, &error);
    return error;
}
