/*
 * Fit the sender's backlog, batches and fragments to the link
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_FLOW_CONTROL_H
#define MIGRATE_MIG_TRANSPORT_FLOW_CONTROL_H

#include "migrate-mig/transport/link-estimator.h"

/* The batch size where latency matters more than the compression ratio */
#define HMIG_SMALL_BATCH_SIZE (512 << 10)

typedef enum HmigPhase {
    HMIG_PHASE_BULK,      /* every page once; only throughput matters */
    HMIG_PHASE_ITERATIVE, /* dirty pages; queues are kept short */
    HMIG_PHASE_FINAL,     /* the guest is stopped; no op that can be rejected */
} HmigPhase;

/* Decides which techniques pay off.  At a fixed level it is always WAN. */
typedef enum HmigLinkClass {
    HMIG_LINK_CLASS_WAN,    /* all techniques */
    HMIG_LINK_CLASS_LAN,    /* only those that match whole pages */
    HMIG_LINK_CLASS_FABRIC, /* sending a page is faster than verifying a
                               reference */
} HmigLinkClass;

/* Protected by the sender's mutex.  Rates are in bytes per second. */
typedef struct HmigFlowControl {
    HmigLinkEstimator link;
    HmigPhase phase;
    bool is_level_fixed;
    double rate_limit;   /* the caller's; 0 is unlimited */
    double queued_bytes; /* not yet output; estimated until compressed */
} HmigFlowControl;

/* Return the link's mean rate, or its capacity, within the rate limit. */
double hmig_flow_control_get_rate(const HmigFlowControl *flow);
double hmig_flow_control_get_capacity(const HmigFlowControl *flow);

HmigLinkClass hmig_flow_control_get_link_class(const HmigFlowControl *flow);

/* Return the bytes that were output but wait in buffers, not in flight. */
double hmig_flow_control_get_buffered_bytes(const HmigFlowControl *flow);

/* Return true if the backlog is too large to begin another batch. */
bool hmig_flow_control_is_backlog_full(const HmigFlowControl *flow);

/* Return the uncompressed size at which a batch is submitted. */
size_t hmig_flow_control_get_batch_size(const HmigFlowControl *flow);

/* Return the maximum size of the next fragment, or 0 if it has to wait. */
size_t hmig_flow_control_get_fragment_size(const HmigFlowControl *flow);

/*
 * Return the seconds that one of @worker_count workers may spend on a frame of
 * about @frame_size bytes, if @bytes_ahead are transmitted before that frame.
 */
double hmig_flow_control_get_compression_time_s(const HmigFlowControl *flow,
                                                double frame_size,
                                                double bytes_ahead,
                                                unsigned worker_count);

#endif
