/*
 * The coalescer: delay one queue's completion interrupts, as a policy decides
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib.h>

#include "vic/coalescer.h"

void vic_coalescer_configure(VicCoalescer *coalescer, const VicConfig *config,
                             int64_t now_ns)
{
    g_assert(!coalescer->pending_count);
    *coalescer = (VicCoalescer){
        .config = *config,
        .counters = coalescer->counters,
        .deadline_ns = VIC_NEVER,
        .epoch_start_ns = now_ns,
        .epoch_start_counters = coalescer->counters,
        .ratio = 1,
    };
}

static void end_epoch(VicCoalescer *coalescer, int64_t now_ns, uint32_t cif)
{
    const VicCounters *start = &coalescer->epoch_start_counters;
    double completions = coalescer->counters.completions - start->completions;
    double deliveries = coalescer->counters.deliveries - start->deliveries;

    coalescer->iops = completions * 1e9 / (now_ns - coalescer->epoch_start_ns);
    coalescer->ratio = deliveries < completions ? deliveries / completions : 1;
    coalescer->epoch_start_ns = now_ns;
    coalescer->epoch_start_counters = coalescer->counters;
    if (coalescer->config.policy->on_epoch) {
        coalescer->config.policy->on_epoch(coalescer, cif);
    }
}

/* Lower the deadline to @delivery_ns, and deliver if it has been reached. */
static bool deliver_if_due(VicCoalescer *coalescer, int64_t now_ns,
                           int64_t delivery_ns)
{
    if (!coalescer->pending_count) {
        return false;
    }
    coalescer->deadline_ns = MIN(coalescer->deadline_ns, delivery_ns);
    if (now_ns < coalescer->deadline_ns) {
        return false;
    }
    coalescer->counters.deliveries++;
    coalescer->counters.hold_ns += now_ns - coalescer->first_pending_ns;
    coalescer->pending_count = 0;
    coalescer->deadline_ns = VIC_NEVER;
    coalescer->last_delivery_ns = now_ns;
    return true;
}

bool vic_coalescer_submit(VicCoalescer *coalescer, int64_t now_ns, uint32_t cif)
{
    const VicPolicyOps *policy = coalescer->config.policy;

    return deliver_if_due(coalescer, now_ns,
                          policy->on_submit
                              ? policy->on_submit(coalescer, now_ns, cif)
                              : VIC_NEVER);
}

bool vic_coalescer_complete(VicCoalescer *coalescer, int64_t now_ns,
                            uint32_t cif, bool urgent)
{
    int64_t delivery_ns;

    if (now_ns - coalescer->epoch_start_ns >
        coalescer->config.epoch_ms * VIC_NS_PER_MS) {
        end_epoch(coalescer, now_ns, cif);
    }
    coalescer->counters.completions++;
    if (!coalescer->pending_count++) {
        coalescer->first_pending_ns = now_ns;
        coalescer->deadline_ns =
            now_ns + coalescer->config.deadline_us * VIC_NS_PER_US;
    }

    delivery_ns =
        urgent ? now_ns
               : coalescer->config.policy->on_complete(coalescer, now_ns, cif);
    if (deliver_if_due(coalescer, now_ns, delivery_ns)) {
        return true;
    }
    coalescer->counters.delayed++;
    return false;
}

bool vic_coalescer_expire(VicCoalescer *coalescer, int64_t now_ns, uint32_t cif)
{
    if (now_ns < coalescer->deadline_ns) {
        return false;
    }
    if (coalescer->config.policy->on_expire) {
        coalescer->config.policy->on_expire(coalescer, now_ns, cif);
    }
    coalescer->counters.timeouts++;
    return deliver_if_due(coalescer, now_ns, now_ns);
}

bool vic_coalescer_flush(VicCoalescer *coalescer, int64_t now_ns)
{
    coalescer->counters.flushes += coalescer->pending_count != 0;
    return deliver_if_due(coalescer, now_ns, now_ns);
}

bool vic_coalescer_is_idle(const VicCoalescer *coalescer, int64_t now_ns)
{
    return now_ns - coalescer->epoch_start_ns >
           2 * VIC_NS_PER_MS * coalescer->config.epoch_ms;
}
