/*
 * The destination's end: reassemble frames, and decode them in a thread
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_RECEIVER_H
#define MIGRATE_MIG_TRANSPORT_RECEIVER_H

#include "migrate-mig/guest.h"
#include "migrate-mig/transport/limits.h"

typedef struct HmigReceiver HmigReceiver;

/*
 * Send a reply to the source.  Called from the thread that adds fragments, and
 * from mig/decode.
 */
typedef void HmigReplyFn(void *opaque, const HmigReply *reply, size_t size);

/* The source may ask for at most the history size in @limits. */
HmigReceiver *hmig_receiver_new(const HmigGuest *guest,
                                const HmigLimits *limits, HmigReplyFn *reply);

/*
 * Append a fragment to the current frame.  Return true if the frame is
 * complete; the caller must then call hmig_receiver_submit_blocking().
 */
bool hmig_receiver_add_fragment(HmigReceiver *receiver, const uint8_t *fragment,
                                size_t size);
void hmig_receiver_submit_blocking(HmigReceiver *receiver);
bool hmig_receiver_would_block(const HmigReceiver *receiver);

/* Record a failure, and send the first one to the source.  Takes @error. */
void hmig_receiver_fail(HmigReceiver *receiver, GError *error);
bool hmig_receiver_has_failed(const HmigReceiver *receiver);

/*
 * Join the decode thread and free @receiver.  Succeed only if RAM is complete.
 * @stock_bytes, which may be NULL, is as for hmig_decoder_get_stock_bytes().
 */
bool hmig_receiver_finish_blocking(HmigReceiver *receiver,
                                   uint64_t *stock_bytes, GError **error);

#endif
