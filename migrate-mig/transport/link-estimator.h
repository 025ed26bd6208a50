/*
 * Estimate a link's rate and round-trip time from acknowledgements
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_LINK_ESTIMATOR_H
#define MIGRATE_MIG_TRANSPORT_LINK_ESTIMATOR_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A smaller fragment measures only jitter. */
#define HMIG_LINK_SAMPLE_SIZE_MIN 16384
/* The link counts as measured after this many samples. */
#define HMIG_LINK_SAMPLE_COUNT_MIN 10

/* Not thread-safe.  Rates are in bytes per second. */
typedef struct HmigLinkEstimator {
    uint64_t sent_bytes, acked_bytes;
    double rtt_s;
    GQueue unacked_fragments; /* oldest first */
    double last_ack_time_s;
    double recent_bytes, recent_busy_s; /* decaying sums */
    uint64_t sample_count;
    double peak_rate; /* a decaying maximum */
} HmigLinkEstimator;

void hmig_link_estimator_init(HmigLinkEstimator *link, double rtt_s);
void hmig_link_estimator_clear(HmigLinkEstimator *link);

void hmig_link_estimator_record_send(HmigLinkEstimator *link, size_t size,
                                     double now_s);

/*
 * Return false unless @total_bytes is the end of the oldest unacknowledged
 * fragment.
 */
[[nodiscard]] bool hmig_link_estimator_record_ack(HmigLinkEstimator *link,
                                                  uint64_t total_bytes,
                                                  double now_s);

static inline bool
hmig_link_estimator_is_measured(const HmigLinkEstimator *link)
{
    return link->sample_count >= HMIG_LINK_SAMPLE_COUNT_MIN;
}

/* Return the mean rate, which is a default until there is a measurement. */
double hmig_link_estimator_get_rate(const HmigLinkEstimator *link);

/*
 * Return the greater of the mean and the peak rate.  This excludes the stalls
 * that are caused by a busy host, not by the link.
 */
double hmig_link_estimator_get_capacity(const HmigLinkEstimator *link);

#endif
