/*
 * The destination of a migration by MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "guestmem/qemu/ram-usage.h"
#include "io/channel.h"
#include "migrate-mig/qemu/options.h"
#include "migrate-mig/qemu/reference-read.h"
#include "migrate-mig/qemu/trace.h"
#include "migrate-mig/transport/receiver.h"
#include "migration/qemu-file.h"
#include "qemu/coroutine.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "qemu/units.h"
#include "util/buffer.h"
#include "util/thread.h"

#define FETCH_TIMEOUT_MS 5000 /* for one batch's references, up to 16 MiB */

typedef struct Incoming {
    HaliteReservation reservation;
    HmigLimits limits;
    HmigReferenceSet *reference_set;
    char *images_path;
    HmigReceiver *receiver;
    GError *error; /* of the receiver, once it has finished */
    uint8_t *fragment;
} Incoming;

/* From the handshake to the end of RAM; owned by the incoming coroutine.
 */
static Incoming *incoming;
static bool was_used;
static HmigLoadBytes load_bytes;
static uint64_t probe_size;

/* As announced by the source; -1 if it has not announced it. */
static int64_t source_resident_size = -1;

typedef struct DeferredCall {
    void (*fn)(void);
    Coroutine *caller;
} DeferredCall;

static void *call_and_wake(void *opaque)
{
    DeferredCall *call = opaque;

    call->fn();
    aio_co_schedule(qemu_get_aio_context(), call->caller);
    return NULL;
}

static void call_in_bh(void *opaque)
{
    call_and_wake(opaque);
}

static void coroutine_fn run_outside_coroutine(void (*fn)(void))
{
    DeferredCall call = { fn, qemu_coroutine_self() };

    aio_bh_schedule_oneshot(qemu_get_aio_context(), call_in_bh, &call);
    qemu_coroutine_yield();
}

/*
 * The decoder's disk reads need the main loop, so it must not block.  They also
 * use the thread pool, which could queue one behind the worker that awaits it.
 */
static void coroutine_fn run_in_thread(void (*fn)(void))
{
    DeferredCall call = { fn, qemu_coroutine_self() };
    HaliteThreads thread;

    halite_threads_start(&thread, 1, "mig/wait", call_and_wake, &call);
    qemu_coroutine_yield();
    halite_threads_join(&thread);
}

/* On failure shut the channel down, or the source would wait indefinitely. */
static void send_reply(void *opaque, const HmigReply *reply, size_t size)
{
    int ret = migrate_send_rp_mig(reply, size);

    if (ret) {
        trace_halite_mig_incoming_reply_failed(reply->type, ret);
        qemu_file_shutdown(migration_incoming_get_current()->from_src_file);
    }
}

/* Reserve the minimum, if it fits beside the RAM that is about to arrive. */
static bool reserve_minimum_memory(Incoming *load, GError **error)
{
    GuestmemRamMap *ram_map = guestmem_ram_map_new_contiguous();
    GuestmemRamUsage usage;
    uint64_t min_size, ram_size;

    /* If this fails, so does the source. */
    hmig_ram_map_add_local_blocks(ram_map, NULL);
    usage = guestmem_ram_map_get_usage(ram_map);
    load->limits =
        hmig_get_preferred_limits(HMIG_SIDE_DESTINATION, ram_map->end_page);
    hmig_ram_map_free(ram_map);

    min_size = hmig_limits_get_min_memory_size(&load->limits);
    ram_size = MIN(MAX(source_resident_size, 0), usage.max_size);
    ram_size -= MIN(ram_size, usage.resident_size);
    if (!halite_budget_reserve(&load->reservation, min_size + ram_size,
                               "MiG and the guest's RAM", error)) {
        return false;
    }
    /* Optional reservations already leave room for non-resident RAM. */
    halite_budget_release(&load->reservation);
    return halite_budget_reserve(&load->reservation, min_size, "MiG", error);
}

static void send_refusal(const GError *error)
{
    HmigReply reply = { HMIG_REPLY_FAILED };

    trace_halite_mig_incoming_decline(error->message);
    warn_report("%s", error->message);
    /* A source that announces no size would reject this reply as invalid. */
    if (source_resident_size >= 0) {
        g_strlcpy(reply.message, error->message, sizeof(reply.message));
        send_reply(NULL, &reply, 1 + strlen(reply.message));
    }
}

static void add_images(void)
{
    hmig_reference_set_add_images_blocking(incoming->reference_set,
                                           incoming->images_path);
}

static void add_disks(void)
{
    hmig_reference_set_add_disks(incoming->reference_set);
}

static void coroutine_fn send_offers(void)
{
    g_autoptr(GError) error = NULL;
    Incoming load = { 0 };
    HmigReply reply;

    if (!reserve_minimum_memory(&load, &error)) {
        send_refusal(error);
        return;
    }
    load.reference_set = hmig_reference_set_new(FETCH_TIMEOUT_MS);
    load.images_path = hmig_get_references_path();
    load.fragment = halite_buffer_new(HMIG_FRAGMENT_SIZE_MAX);
    incoming = g_memdup2(&load, sizeof(load));
    if (incoming->images_path) {
        run_in_thread(add_images);
    }
    run_outside_coroutine(add_disks);
    hmig_limits_reserve_optional(&incoming->limits, &incoming->reservation);

    for (unsigned i = 0; i < incoming->reference_set->source_count; i++) {
        reply =
            (HmigReply){ HMIG_REPLY_OFFER,
                         .offer = incoming->reference_set->sources[i].offer };
        send_reply(NULL, &reply, HMIG_REPLY_SIZE(offer));
    }
    trace_halite_mig_incoming_accept(incoming->reference_set->source_count,
                                     incoming->limits.history_size,
                                     source_resident_size);
    reply = (HmigReply){ HMIG_REPLY_ACCEPT,
                         .count = incoming->limits.history_size };
    send_reply(NULL, &reply, HMIG_REPLY_SIZE(count));
}

void coroutine_mixed_fn hmig_load_handle_ping(uint32_t value)
{
    QEMUFile *file = migration_incoming_get_current()->from_src_file;

    if ((value & ~HMIG_PING_RESIDENT_MASK) == HMIG_PING_RESIDENT) {
        source_resident_size = (value & HMIG_PING_RESIDENT_MASK) * MiB;
    } else if (value == HMIG_PING && !incoming && hmig_is_acceptable() &&
               qemu_in_coroutine() &&
               qio_channel_has_feature(qemu_file_get_ioc(file),
                                       QIO_CHANNEL_FEATURE_SHUTDOWN)) {
        hmig_channel_prepare(file);
        send_offers();
        source_resident_size = -1;
    }
}

static void submit_frame(void)
{
    hmig_receiver_submit_blocking(incoming->receiver);
}

static void finish_receiver(void)
{
    hmig_receiver_finish_blocking(incoming->receiver, &load_bytes.stock,
                                  &incoming->error);
}

static void coroutine_fn finish_incoming(Error **errp)
{
    if (incoming->receiver) {
        run_in_thread(finish_receiver);
    }
    trace_halite_mig_incoming_end(
        load_bytes.received, incoming->error ? incoming->error->message : "");
    if (incoming->error) {
        halite_propagate_gerror(errp, incoming->error);
    }
    hmig_reference_set_unref(incoming->reference_set);
    halite_buffer_free(incoming->fragment);
    halite_budget_release(&incoming->reservation);
    g_free(incoming->images_path);
    g_clear_pointer(&incoming, g_free);
}

static void coroutine_fn load_ram_map(QEMUFile *file, Error **errp)
{
    if (hmig_ram_map_load(incoming->reference_set->ram_map, file, errp)) {
        HmigGuest guest = hmig_reference_set_get_guest(incoming->reference_set);

        trace_halite_mig_incoming_begin(guest.page_count);
        was_used = true;
        load_bytes = (HmigLoadBytes){ 0 };
        incoming->receiver =
            hmig_receiver_new(&guest, &incoming->limits, send_reply);
    }
}

static void coroutine_fn load_fragment(QEMUFile *file, Error **errp)
{
    HmigReceiver *receiver = incoming->receiver;
    uint32_t size = qemu_get_be32(file);

    load_bytes.received += HMIG_FRAGMENT_HEADER_SIZE + size;
    if (size > HMIG_FRAGMENT_SIZE_MAX) {
        GError *error = NULL;

        (void)hmig_fail_damaged(
            &error, "a fragment has %" PRIu32 " bytes, expected at most %u",
            size, (unsigned)HMIG_FRAGMENT_SIZE_MAX);
        hmig_receiver_fail(receiver, error);
    } else if (size &&
               qemu_get_buffer(file, incoming->fragment, size) == size &&
               hmig_receiver_add_fragment(receiver, incoming->fragment, size)) {
        if (hmig_receiver_would_block(receiver)) {
            trace_halite_mig_incoming_wait_for_decoder();
            run_in_thread(submit_frame);
        } else {
            submit_frame();
        }
    }
    if (!size || qemu_file_get_error(file) ||
        hmig_receiver_has_failed(receiver)) {
        finish_incoming(errp);
    }
}

int coroutine_mixed_fn hmig_load_ram(QEMUFile *file)
{
    Error *err = NULL;

    if (!incoming) {
        error_setg(&err, "the stream has MiG data that was not agreed on");
    } else if (!incoming->receiver) {
        load_ram_map(file, &err);
    } else {
        load_fragment(file, &err);
    }
    return err ? halite_migration_fail(err) : 0;
}

bool hmig_is_loading(void)
{
    return incoming;
}

void hmig_load_count_package(size_t size)
{
    probe_size += size;
}

HmigLoadBytes hmig_load_get_bytes(void)
{
    HmigLoadBytes bytes = load_bytes;

    bytes.received += probe_size;
    return bytes;
}

bool hmig_load_was_used(void)
{
    return was_used;
}

int hmig_load_check_complete(Error **errp)
{
    if (incoming) {
        error_setg(errp,
                   "the stream has ended before MiG's pages, after %" PRIu64
                   " bytes of them",
                   load_bytes.received);
        return -EINVAL;
    }
    return 0;
}

void coroutine_mixed_fn hmig_load_cleanup(void)
{
    Error *err = NULL;

    if (incoming) {
        finish_incoming(&err);
    }
    /* After a failure between sections, QEMU's own message names no cause. */
    if (err) {
        error_report_err(err);
    }
}
