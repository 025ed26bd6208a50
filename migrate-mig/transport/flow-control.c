/*
 * Fit the sender's backlog, batches and fragments to the link
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/flow-control.h"

#include <math.h>

#include "migrate-mig/format.h"

static constexpr double LAN_RATE_MIN = 60e6;
static constexpr double FABRIC_RATE_MIN = 250e6;
static constexpr double BACKLOG_SIZE_MAX = 32 << 20;

/* The maximum backlog, as the time that the link needs to transmit it */
static const double max_backlog_s[] = {
    [HMIG_PHASE_BULK] = 4,
    [HMIG_PHASE_ITERATIVE] = 0.5,
    [HMIG_PHASE_FINAL] = INFINITY,
};

double hmig_flow_control_get_rate(const HmigFlowControl *flow)
{
    return MIN(hmig_link_estimator_get_rate(&flow->link),
               flow->rate_limit ?: INFINITY);
}

double hmig_flow_control_get_capacity(const HmigFlowControl *flow)
{
    return MIN(hmig_link_estimator_get_capacity(&flow->link),
               flow->rate_limit ?: INFINITY);
}

HmigLinkClass hmig_flow_control_get_link_class(const HmigFlowControl *flow)
{
    double capacity = hmig_flow_control_get_capacity(flow);

    if (flow->is_level_fixed || capacity < LAN_RATE_MIN) {
        return HMIG_LINK_CLASS_WAN;
    }
    return capacity < FABRIC_RATE_MIN ? HMIG_LINK_CLASS_LAN
                                      : HMIG_LINK_CLASS_FABRIC;
}

double hmig_flow_control_get_buffered_bytes(const HmigFlowControl *flow)
{
    const HmigLinkEstimator *link = &flow->link;
    double in_flight_bytes = hmig_flow_control_get_rate(flow) * link->rtt_s;

    return MAX(link->sent_bytes - link->acked_bytes - in_flight_bytes, 0);
}

bool hmig_flow_control_is_backlog_full(const HmigFlowControl *flow)
{
    double max_size =
        hmig_flow_control_get_rate(flow) * max_backlog_s[flow->phase];

    return flow->queued_bytes >= MIN(max_size, BACKLOG_SIZE_MAX);
}

size_t hmig_flow_control_get_batch_size(const HmigFlowControl *flow)
{
    if (flow->phase == HMIG_PHASE_BULK &&
        hmig_flow_control_get_link_class(flow) == HMIG_LINK_CLASS_WAN &&
        hmig_link_estimator_is_measured(&flow->link)) {
        return HMIG_BATCH_SIZE;
    }
    return HMIG_SMALL_BATCH_SIZE;
}

size_t hmig_flow_control_get_fragment_size(const HmigFlowControl *flow)
{
    double size;

    /*
     * A write behind a full socket buffer could block the caller for seconds.
     */
    if (hmig_flow_control_get_buffered_bytes(flow) >
        hmig_flow_control_get_rate(flow) / 5 + 4 * HMIG_FRAGMENT_SIZE_MAX) {
        return 0;
    }
    if (!flow->rate_limit) {
        return HMIG_FRAGMENT_SIZE_MAX;
    }
    /* QEMU checks its limit between fragments, ten times per second. */
    size = CLAMP(flow->rate_limit / 10, 1024, HMIG_LINK_SAMPLE_SIZE_MIN);
    size = MAX(flow->rate_limit / 50, size);
    return MIN(size, HMIG_FRAGMENT_SIZE_MAX);
}

double hmig_flow_control_get_compression_time_s(const HmigFlowControl *flow,
                                                double frame_size,
                                                double bytes_ahead,
                                                unsigned worker_count)
{
    double capacity = hmig_flow_control_get_capacity(flow);
    /* The frame should be ready well before the link needs it. */
    double deadline_s = bytes_ahead / capacity / 2;
    /* Match the link's rate, and leave CPU idle unless the backlog is long. */
    double sustainable_s =
        frame_size / capacity * worker_count * CLAMP(deadline_s, 0.5, 1);

    return MIN(deadline_s, sustainable_s);
}
