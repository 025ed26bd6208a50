/*
 * The destination's end: reassemble frames, and decode them in a thread
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/receiver.h"

#include <inttypes.h>
#include <string.h>

#include "migrate-mig/codec/decoder.h"
#include "migrate-mig/codec/history.h"
#include "migrate-mig/trace-hooks.h"
#include "migrate-mig/transport/frame-pool.h"
#include "util/queue.h"
#include "util/thread.h"

static constexpr size_t QUEUE_LENGTH = 32;

#define WRONG_SIZE_PREFIX "a frame has the wrong size: "

struct HmigReceiver {
    HmigGuest guest;
    uint64_t history_size;
    size_t max_frame_size;
    HmigReplyFn *send_reply;
    HmigFramePool *pool;
    HaliteQueue *frame_queue;
    HaliteThreads thread;
    HaliteFirstError failure;

    /* Only for the thread that adds fragments */
    HmigBuffer *frame; /* NULL between frames */
    size_t frame_size;
    uint64_t received_bytes;

    /* Only for mig/decode, until it is joined */
    HmigDecoder *decoder;
    uint64_t decoded_frame_count;
    bool has_ended;
};

bool hmig_receiver_has_failed(const HmigReceiver *receiver)
{
    return receiver->failure.error;
}

void hmig_receiver_fail(HmigReceiver *receiver, GError *error)
{
    HmigReply reply = { HMIG_REPLY_FAILED };
    bool is_first = !hmig_receiver_has_failed(receiver);

    trace_halite_mig_receiver_fail(error->message);
    g_strlcpy(reply.message, error->message, sizeof(reply.message));
    halite_first_error_set(&receiver->failure, error);
    if (is_first) {
        receiver->send_reply(receiver->guest.opaque, &reply,
                             1 + strlen(reply.message));
    }
}

static void send_count_reply(HmigReceiver *receiver, HmigReplyType type,
                             uint64_t count)
{
    HmigReply reply = { type, .count = count };

    receiver->send_reply(receiver->guest.opaque, &reply,
                         HMIG_REPLY_SIZE(count));
}

static bool handle_hello(HmigReceiver *receiver, const HmigHello *hello,
                         GError **error)
{
    uint32_t max_slot_count = hmig_history_count_slots(receiver->history_size);

    trace_halite_mig_receiver_hello(hello->page_count, hello->slot_count);
    if (hello->page_count != receiver->guest.page_count) {
        return hmig_fail_damaged(error,
                                 "HELLO has a page count of %u, expected %u",
                                 hello->page_count, receiver->guest.page_count);
    }
    if (hello->slot_count < HMIG_SLOTS_MIN ||
        hello->slot_count > max_slot_count) {
        return hmig_fail_damaged(
            error, "HELLO has a slot count of %u, expected %d to %u",
            hello->slot_count, HMIG_SLOTS_MIN, max_slot_count);
    }
    receiver->decoder = hmig_decoder_new(&receiver->guest, hello, error);
    return receiver->decoder;
}

static bool handle_batch(HmigReceiver *receiver, HmigReader payload,
                         GError **error)
{
    g_autoptr(GArray) rejections =
        g_array_new(false, false, sizeof(HmigRejection));
    HmigReply reply = { HMIG_REPLY_REJECTED };

    if (!hmig_decoder_decode_batch(receiver->decoder, payload, rejections,
                                   error)) {
        return false;
    }
    trace_halite_mig_receiver_batch(receiver->decoded_frame_count,
                                    payload.end - payload.next,
                                    rejections->len);
    for (size_t i = 0; i < rejections->len;
         i += G_N_ELEMENTS(reply.rejections)) {
        size_t size = MIN((rejections->len - i) * sizeof(HmigRejection),
                          sizeof(reply.rejections));

        memcpy(reply.rejections, &g_array_index(rejections, HmigRejection, i),
               size);
        receiver->send_reply(receiver->guest.opaque, &reply, 1 + size);
    }
    return true;
}

static bool handle_frame(HmigReceiver *receiver, const HmigFrame *frame,
                         GError **error)
{
    const uint8_t *payload = frame->payload;
    size_t size = frame->size - sizeof(HmigFrame);
    bool is_open = receiver->decoder && !receiver->has_ended;

    if (!hmig_frame_verify(frame, receiver->decoded_frame_count, error)) {
        return false;
    }
    if (*payload == HMIG_FRAME_HELLO && size == sizeof(HmigHello) &&
        !receiver->decoder) {
        return handle_hello(receiver, (const HmigHello *)payload, error);
    }
    if (*payload == HMIG_FRAME_BATCH && is_open) {
        return handle_batch(receiver,
                            (HmigReader){ payload + 1, payload + size }, error);
    }
    if (*payload == HMIG_FRAME_END && size == 1 && is_open) {
        uint32_t page = hmig_decoder_find_missing_page(receiver->decoder);

        trace_halite_mig_receiver_end(receiver->decoded_frame_count);
        receiver->has_ended = true;
        return page == HMIG_NO_INDEX ||
               hmig_fail_damaged(error, "page %u was rejected and never resent",
                                 page);
    }
    return hmig_fail_damaged(
        error,
        "frame %" PRIu64 " has type %u and a payload of %zu bytes, expected %s",
        receiver->decoded_frame_count, *payload, size,
        is_open               ? "BATCH or END"
        : receiver->has_ended ? "no frame after END"
                              : "HELLO");
}

static void *decode_thread(void *opaque)
{
    HmigReceiver *receiver = opaque;
    HmigBuffer *frame;

    while ((frame = halite_queue_pop_blocking(receiver->frame_queue))) {
        GError *error = nullptr;

        if (hmig_receiver_has_failed(receiver)) {
            /* Only drain the queue. */
        } else if (handle_frame(receiver, (HmigFrame *)frame->data, &error)) {
            send_count_reply(receiver, HMIG_REPLY_DECODED,
                             ++receiver->decoded_frame_count);
        } else {
            hmig_receiver_fail(receiver, error);
        }
        hmig_frame_pool_put(receiver->pool, frame);
    }
    return nullptr;
}

HmigReceiver *hmig_receiver_new(const HmigGuest *guest,
                                const HmigLimits *limits, HmigReplyFn *reply)
{
    HmigReceiver *receiver = g_new(HmigReceiver, 1);
    size_t max_frame_size =
        hmig_batch_get_max_frame_size(hmig_limits_get_batch_slots(limits));

    *receiver = (HmigReceiver){
        .guest = *guest,
        .history_size = limits->history_size,
        .max_frame_size = max_frame_size,
        .send_reply = reply,
        .frame_queue = halite_queue_new(QUEUE_LENGTH),
        .pool = hmig_frame_pool_new(hmig_limits_get_queue_size(limits),
                                    max_frame_size),
    };
    halite_threads_start(&receiver->thread, 1, "mig/decode", decode_thread,
                         receiver);
    return receiver;
}

/* Allocate the frame that starts with @fragment, if its header is valid. */
static bool begin_frame(HmigReceiver *receiver, const uint8_t *fragment,
                        size_t size, GError **error)
{
    HmigFrame header;

    if (size <= sizeof(header)) {
        return hmig_fail_damaged(
            error,
            WRONG_SIZE_PREFIX
            "its first fragment has %zu bytes, expected more than %zu",
            size, sizeof(header));
    }
    memcpy(&header, fragment, sizeof(header));
    if (header.inverted_size != ~header.size) {
        return hmig_fail_damaged(
            error, WRONG_SIZE_PREFIX "%u bytes, but the inverted copy says %u",
            header.size, ~header.inverted_size);
    }
    if (header.size < size || header.size > receiver->max_frame_size) {
        return hmig_fail_damaged(
            error, WRONG_SIZE_PREFIX "%u bytes, expected %zu to %zu",
            header.size, size, receiver->max_frame_size);
    }
    receiver->frame_size = header.size;
    receiver->frame = hmig_frame_pool_get(receiver->pool, header.size);
    return true;
}

static bool check_fragment_size(const HmigReceiver *receiver, size_t size,
                                GError **error)
{
    size_t remaining_size = receiver->frame_size - receiver->frame->len;

    return size <= remaining_size ||
           hmig_fail_damaged(error,
                             WRONG_SIZE_PREFIX
                             "a fragment has %zu bytes, expected at most %zu",
                             size, remaining_size);
}

bool hmig_receiver_add_fragment(HmigReceiver *receiver, const uint8_t *fragment,
                                size_t size)
{
    GError *error = nullptr;

    if ((!receiver->frame && !begin_frame(receiver, fragment, size, &error)) ||
        !check_fragment_size(receiver, size, &error)) {
        hmig_receiver_fail(receiver, error);
        return false;
    }
    hmig_put_bytes(receiver->frame, fragment, size);
    send_count_reply(receiver, HMIG_REPLY_RECEIVED,
                     receiver->received_bytes += size);
    return receiver->frame->len == receiver->frame_size;
}

void hmig_receiver_submit_blocking(HmigReceiver *receiver)
{
    halite_queue_push_blocking(receiver->frame_queue,
                               g_steal_pointer(&receiver->frame));
    hmig_frame_pool_wait_for_capacity(receiver->pool);
}

bool hmig_receiver_would_block(const HmigReceiver *receiver)
{
    return halite_queue_is_full(receiver->frame_queue) ||
           !hmig_frame_pool_has_capacity(receiver->pool);
}

bool hmig_receiver_finish_blocking(HmigReceiver *receiver,
                                   uint64_t *stock_bytes, GError **error)
{
    GError *failure;

    halite_queue_push_blocking(receiver->frame_queue, nullptr);
    halite_threads_join(&receiver->thread);
    if (!receiver->has_ended || receiver->frame) {
        hmig_receiver_fail(
            receiver, g_error_new(HALITE_ERROR, HALITE_ERROR_DAMAGED,
                                  "the MiG stream ends early, after %" PRIu64
                                  " bytes and %" PRIu64 " decoded frames",
                                  receiver->received_bytes,
                                  receiver->decoded_frame_count));
    }
    failure = receiver->failure.error;
    if (stock_bytes && receiver->decoder) {
        *stock_bytes = hmig_decoder_get_stock_bytes(receiver->decoder);
    }
    g_clear_pointer(&receiver->decoder, hmig_decoder_free);
    halite_queue_free(receiver->frame_queue);
    hmig_frame_pool_put(receiver->pool, receiver->frame);
    hmig_frame_pool_free(receiver->pool);
    g_free(receiver);
    if (failure) {
        g_propagate_error(error, failure);
    }
    return !failure;
}
