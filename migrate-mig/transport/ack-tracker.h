/*
 * Track which frames are decoded, and which pages need a retry
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_ACK_TRACKER_H
#define MIGRATE_MIG_TRANSPORT_ACK_TRACKER_H

#include "migrate-mig/codec/encoder.h"

/* Protected by the sender's mutex. */
typedef struct HmigAckTracker {
    uint32_t page_count; /* of guest RAM */
    uint64_t frame_count, decoded_frame_count;
    uint64_t rejectable_frame_count; /* later frames cannot cause rejections */
    uint64_t rejectable_op_count; /* bounds the rejections that are accepted */
    GArray *rejections;           /* HmigRejection */
    size_t applied_count, retried_count; /* prefixes of @rejections */
    bool is_tainted; /* the next batch submitted may use a rejected slot */
} HmigAckTracker;

void hmig_ack_tracker_init(HmigAckTracker *tracker, uint32_t page_count);
void hmig_ack_tracker_clear(HmigAckTracker *tracker);

/* Return the next frame's number.  @batch is NULL for HELLO and END. */
uint64_t hmig_ack_tracker_add_frame(HmigAckTracker *tracker,
                                    const HmigBatch *batch);

/* Recompute @is_tainted.  No batch may be open. */
void hmig_ack_tracker_reset_taint(HmigAckTracker *tracker);

/* Return true if no rejection is pending, and no frame can still cause one. */
bool hmig_ack_tracker_is_acknowledged(const HmigAckTracker *tracker);

/*
 * Apply all new rejections to @encoder, and then dequeue the next rejected
 * @pages.  Return their count.  Call from the encoder's thread.
 */
size_t hmig_ack_tracker_get_retry_pages(HmigAckTracker *tracker,
                                        HmigEncoder *encoder,
                                        uint32_t pages[HMIG_CHUNK_PAGES]);

/* Handle the destination's untrusted DECODED and REJECTED replies. */
[[nodiscard]] bool hmig_ack_tracker_handle_decoded(HmigAckTracker *tracker,
                                                   uint64_t decoded_frame_count,
                                                   GError **error);
[[nodiscard]] bool hmig_ack_tracker_handle_rejected(HmigAckTracker *tracker,
                                                    const HmigReply *reply,
                                                    size_t size,
                                                    GError **error);

#endif
