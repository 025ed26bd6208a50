/*
 * The source's end: encode pages, compress batches, and output fragments
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_SENDER_H
#define MIGRATE_MIG_TRANSPORT_SENDER_H

#include "migrate-mig/codec/encoder.h"
#include "migrate-mig/transport/flow-control.h"
#include "migrate-mig/transport/limits.h"

/* The assumed compressed size of a page that is not sent as a reference */
#define HMIG_ESTIMATED_PAGE_BYTES 1024

/*
 * Call all functions from one thread (QEMU's migration thread), except those
 * that are marked otherwise.
 */
typedef struct HmigSender HmigSender;

typedef struct HmigSenderConfig {
    HmigGuest guest;
    const HmigCatalog *catalog;
    HmigLimits limits;
    unsigned techniques; /* a mask of HmigTechnique */
    int level;           /* 0 to adapt to the link; capped by @limits */
    double rtt_s;
} HmigSenderConfig;

typedef struct HmigStatus {
    uint64_t page_counts[HMIG_PAGE_KIND_COUNT];
    double compressed_sizes[HMIG_PAGE_KIND_COUNT];
    uint64_t rejected_page_count;
    uint64_t reply_count; /* replies received from the destination */
    uint64_t sent_bytes, received_bytes; /* in fragments */
    int level;

    HmigLinkClass link_class;
    bool is_link_measured; /* the link class is measured, not the default */
    double rate, rtt_s;
    double backlog_bytes;         /* queued or buffered, not yet transmitted */
    uint64_t pending_frame_count; /* submitted, and not yet decoded */
    /* Means for a page that is sent again */
    double dirty_page_bytes, dirty_page_encode_s;
} HmigStatus;

HmigSender *hmig_sender_new(const HmigSenderConfig *config, GError **error);
void hmig_sender_free(HmigSender *sender);

void hmig_sender_set_phase(HmigSender *sender, HmigPhase phase);

/* Set the caller's limit in bytes per second; 0 is unlimited. */
void hmig_sender_set_rate_limit(HmigSender *sender, double rate);

/*
 * Return true if one call of hmig_sender_add_pages() or
 * hmig_sender_retry_rejected() is allowed.
 */
bool hmig_sender_has_capacity(HmigSender *sender);

/* Read and encode at most HMIG_CHUNK_PAGES pages. */
void hmig_sender_add_pages(HmigSender *sender, const uint32_t *pages,
                           size_t page_count);

/*
 * Resend up to one chunk of rejected pages.  Return false if no rejection was
 * pending.
 */
bool hmig_sender_retry_rejected(HmigSender *sender);

/* Submit the open batch for compression, even if it is not full. */
void hmig_sender_flush(HmigSender *sender);

/* Return true if no page added so far can still need a retry. */
bool hmig_sender_is_acknowledged(HmigSender *sender);

/* Queue the END frame.  hmig_sender_is_acknowledged() must be true. */
void hmig_sender_end(HmigSender *sender);

/*
 * Return the size of the next fragment, or 0 if none can be sent now.
 * @fragment is valid until the next call.
 */
size_t hmig_sender_get_fragment(HmigSender *sender, const uint8_t **fragment);

/* Return true if every frame has been output completely. */
bool hmig_sender_is_drained(HmigSender *sender);

/*
 * Wait at most @timeout_ms, unless a batch has been compressed or a reply has
 * arrived since the previous wait.
 */
void hmig_sender_wait(HmigSender *sender, int timeout_ms);

/* Any thread may call these. */
bool hmig_sender_handle_reply(HmigSender *sender, const HmigReply *reply,
                              size_t size, GError **error);
HmigStatus hmig_sender_get_status(HmigSender *sender);

#endif
