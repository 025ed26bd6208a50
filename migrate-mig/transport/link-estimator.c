/*
 * Estimate a link's rate and round-trip time from acknowledgements
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/link-estimator.h"

static constexpr double INITIAL_RATE = 12.5e6; /* 100 Mbit/s */
/* Samples decay with this time constant, measured in the link's busy time. */
static constexpr double AVERAGING_WINDOW_S = 0.5;

typedef struct UnackedFragment {
    uint64_t end_offset;
    uint64_t acked_bytes; /* the estimator's value when this was sent */
    double send_time_s;
} UnackedFragment;

void hmig_link_estimator_init(HmigLinkEstimator *link, double rtt_s)
{
    *link = (HmigLinkEstimator){
        .rtt_s = rtt_s,
        .recent_bytes = HMIG_LINK_SAMPLE_SIZE_MIN,
        .recent_busy_s = HMIG_LINK_SAMPLE_SIZE_MIN / INITIAL_RATE,
    };
}

void hmig_link_estimator_clear(HmigLinkEstimator *link)
{
    g_queue_clear_full(&link->unacked_fragments, g_free);
}

void hmig_link_estimator_record_send(HmigLinkEstimator *link, size_t size,
                                     double now_s)
{
    UnackedFragment fragment = { link->sent_bytes += size, link->acked_bytes,
                                 now_s };

    g_queue_push_tail(&link->unacked_fragments,
                      g_memdup2(&fragment, sizeof(fragment)));
}

/* Idle time is excluded, so the rate is correct even if little is sent. */
bool hmig_link_estimator_record_ack(HmigLinkEstimator *link,
                                    uint64_t total_bytes, double now_s)
{
    g_autofree UnackedFragment *fragment =
        g_queue_pop_head(&link->unacked_fragments);
    uint64_t size = total_bytes - link->acked_bytes;

    if (!fragment || fragment->end_offset != total_bytes) {
        return false;
    }
    link->rtt_s = MIN(link->rtt_s, now_s - fragment->send_time_s);
    if (size >= HMIG_LINK_SAMPLE_SIZE_MIN) {
        double busy_s = now_s - MAX(link->last_ack_time_s,
                                    fragment->send_time_s + link->rtt_s);
        /*
         * Unlike a rate from the intervals between acknowledgements, this is
         * never an overestimate.
         */
        double delivery_rate = (total_bytes - fragment->acked_bytes) /
                               MAX(now_s - fragment->send_time_s, 1e-6);
        double decay =
            AVERAGING_WINDOW_S / (AVERAGING_WINDOW_S + MAX(busy_s, 0));

        link->recent_bytes = link->recent_bytes * decay + size;
        link->recent_busy_s = link->recent_busy_s * decay + MAX(busy_s, 0);
        link->peak_rate = MAX(link->peak_rate * decay, delivery_rate);
        link->sample_count++;
    }
    link->acked_bytes = total_bytes;
    link->last_ack_time_s = now_s;
    return true;
}

double hmig_link_estimator_get_rate(const HmigLinkEstimator *link)
{
    return link->recent_bytes / link->recent_busy_s;
}

double hmig_link_estimator_get_capacity(const HmigLinkEstimator *link)
{
    return MAX(hmig_link_estimator_get_rate(link), link->peak_rate);
}
