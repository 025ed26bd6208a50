/*
 * Track which frames are decoded, and which pages need a retry
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/ack-tracker.h"

#include <inttypes.h>

#include "migrate-mig/trace-hooks.h"

void hmig_ack_tracker_init(HmigAckTracker *tracker, uint32_t page_count)
{
    *tracker = (HmigAckTracker){
        .page_count = page_count,
        .rejections = g_array_new(false, false, sizeof(HmigRejection)),
    };
}

void hmig_ack_tracker_clear(HmigAckTracker *tracker)
{
    g_array_unref(tracker->rejections);
}

void hmig_ack_tracker_reset_taint(HmigAckTracker *tracker)
{
    /* Until a rejection has been applied, any batch may use its slot. */
    tracker->is_tainted = tracker->applied_count < tracker->rejections->len;
}

uint64_t hmig_ack_tracker_add_frame(HmigAckTracker *tracker,
                                    const HmigBatch *batch)
{
    uint64_t frame_number = tracker->frame_count++;

    if (batch) {
        tracker->rejectable_op_count += batch->sections[HMIG_SECTION_OPS].len;
        if (batch->references->len || tracker->is_tainted) {
            tracker->rejectable_frame_count = tracker->frame_count;
        }
        hmig_ack_tracker_reset_taint(tracker);
    }
    return frame_number;
}

bool hmig_ack_tracker_is_acknowledged(const HmigAckTracker *tracker)
{
    return !tracker->rejections->len &&
           tracker->decoded_frame_count >= tracker->rejectable_frame_count;
}

size_t hmig_ack_tracker_get_retry_pages(HmigAckTracker *tracker,
                                        HmigEncoder *encoder,
                                        uint32_t pages[HMIG_CHUNK_PAGES])
{
    const HmigRejection *rejections =
        (HmigRejection *)tracker->rejections->data;
    size_t rejection_count = tracker->rejections->len;
    size_t page_count = 0;

    /* Apply all first, or a retried page could use a later rejection's slot. */
    while (tracker->applied_count < rejection_count) {
        hmig_encoder_apply_rejection(encoder,
                                     &rejections[tracker->applied_count++]);
    }
    while (tracker->retried_count < rejection_count &&
           page_count < HMIG_CHUNK_PAGES) {
        uint32_t page = rejections[tracker->retried_count++].page;

        if (page != HMIG_NO_INDEX) {
            pages[page_count++] = page;
        }
    }
    if (tracker->retried_count == rejection_count) {
        g_array_set_size(tracker->rejections, 0);
        tracker->applied_count = tracker->retried_count = 0;
    }
    return page_count;
}

bool hmig_ack_tracker_handle_decoded(HmigAckTracker *tracker,
                                     uint64_t decoded_frame_count,
                                     GError **error)
{
    if (decoded_frame_count != tracker->decoded_frame_count + 1 ||
        decoded_frame_count > tracker->frame_count) {
        return hmig_fail_damaged_reply(
            error,
            "DECODED counts %" PRIu64 " frames, expected %" PRIu64
            " of the %" PRIu64 " submitted",
            decoded_frame_count, tracker->decoded_frame_count + 1,
            tracker->frame_count);
    }
    tracker->decoded_frame_count++;
    return true;
}

bool hmig_ack_tracker_handle_rejected(HmigAckTracker *tracker,
                                      const HmigReply *reply, size_t size,
                                      GError **error)
{
    size_t count = (size - 1) / sizeof(HmigRejection);

    if ((size - 1) % sizeof(HmigRejection)) {
        return hmig_fail_damaged_reply(
            error,
            "REJECTED has %zu bytes of entries, expected a multiple of %zu",
            size - 1, sizeof(HmigRejection));
    }
    if (count > tracker->rejectable_op_count) {
        return hmig_fail_damaged_reply(
            error, "REJECTED has %zu entries, expected at most %" PRIu64, count,
            tracker->rejectable_op_count);
    }
    if (tracker->decoded_frame_count >= tracker->rejectable_frame_count) {
        return hmig_fail_damaged_reply(
            error,
            "REJECTED for frame %" PRIu64 ", but only the first %" PRIu64
            " frames depend on references",
            tracker->decoded_frame_count, tracker->rejectable_frame_count);
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t page = reply->rejections[i].page;

        if (page != HMIG_NO_INDEX && page >= tracker->page_count) {
            return hmig_fail_damaged_reply(
                error, "REJECTED names page %u, but guest RAM has %u pages",
                page, tracker->page_count);
        }
    }
    trace_halite_mig_sender_rejected(tracker->decoded_frame_count, count);
    g_array_append_vals(tracker->rejections, reply->rejections, count);
    tracker->rejectable_op_count -= count;
    tracker->rejectable_frame_count = tracker->frame_count;
    tracker->is_tainted = true;
    return true;
}
