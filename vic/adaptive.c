/*
 * The adaptive policy: interrupt the guest just before it becomes idle
 *
 * A guest keeps a number of commands outstanding, its queue depth.  Each is in
 * flight, pending in the coalescer, or in the guest's backlog, where it waits
 * for CPU time to be reaped and resubmitted.  While there is a backlog, an
 * interrupt would only lengthen it, so a delay costs no throughput.
 *
 * The depth is not observable: a fast disk has one command in flight whether
 * the depth is 1 or 64.  So the policy probes: it raises its estimate until the
 * guest stalls, which wastes one deadline and reveals the depth.  Wasted time
 * accumulates as a penalty that decays linearly (a leaky bucket).  A queue
 * whose penalty exceeds a limit is not delayed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib.h>

#include "vic/coalescer.h"

/* The backlog, in commands, that covers the latency of an interrupt */
static constexpr uint32_t BACKLOG_MARGIN = 2;

/* No submission for this many mean intervals between commands is a stall. */
static constexpr int STALL_INTERVAL_COUNT = 3;

/* The penalty decays by 1 ns in this many, which bounds the throughput loss. */
static constexpr int PENALTY_DECAY_DIVISOR = 64;
/* A guest that runs during a delay saves about 1 ns in this many. */
static constexpr int SAVINGS_DIVISOR = 8;

/* The remaining constants are multiples of config.deadline_us. */

/* The penalties above which the policy stops probing, and stops delaying */
static constexpr int PROBE_PENALTY_LIMIT = 4;
static constexpr int DELAY_PENALTY_LIMIT = 8;
/* The penalty for probing a queue whose depth is below cif_threshold */
static constexpr int SHALLOW_QUEUE_PENALTY = 3;
/* After this idle time, the next command may belong to a new workload. */
static constexpr int IDLE_TIMEOUT = 10;

static int64_t get_max_delay_ns(const VicCoalescer *coalescer)
{
    return coalescer->config.deadline_us * VIC_NS_PER_US;
}

static bool is_penalty_within(const VicCoalescer *coalescer, int64_t now_ns,
                              int deadline_count)
{
    return coalescer->adaptive.penalty_end_ns - now_ns <=
           deadline_count * get_max_delay_ns(coalescer) * PENALTY_DECAY_DIVISOR;
}

static void add_penalty(VicAdaptive *adaptive, int64_t now_ns,
                        int64_t penalty_ns)
{
    adaptive->penalty_end_ns = MAX(adaptive->penalty_end_ns, now_ns) +
                               penalty_ns * PENALTY_DECAY_DIVISOR;
}

/* Return the part of the current delay since the guest's last submission. */
static int64_t get_guest_idle_ns(const VicCoalescer *coalescer, int64_t now_ns)
{
    return now_ns -
           MAX(coalescer->adaptive.last_submit_ns, coalescer->first_pending_ns);
}

static bool has_backlog(const VicCoalescer *coalescer, uint32_t in_flight)
{
    uint32_t depth = coalescer->adaptive.estimated_depth;

    return coalescer->adaptive.is_concurrent &&
           in_flight + coalescer->pending_count +
                   MIN(BACKLOG_MARGIN, depth / 4) <
               depth;
}

/* More commands would only queue at the disk, so the guest may be idle. */
static bool is_disk_saturated(const VicCoalescer *coalescer, uint32_t in_flight)
{
    return in_flight >=
           MAX(coalescer->config.disk_depth, coalescer->config.cif_threshold);
}

static bool may_probe(const VicCoalescer *coalescer, int64_t now_ns)
{
    const VicAdaptive *adaptive = &coalescer->adaptive;

    return adaptive->estimated_depth && adaptive->is_concurrent &&
           (adaptive->estimated_depth < adaptive->peak_depth ||
            now_ns >= adaptive->next_probe_ns) &&
           is_penalty_within(coalescer, now_ns, PROBE_PENALTY_LIMIT);
}

/*
 * The guest stopped submitting with @outstanding commands.  At peak_depth or
 * above, that is its depth.  Below it, either the workload has changed or a
 * vCPU was preempted, and only further stalls can distinguish the two.
 */
static void handle_stall(VicCoalescer *coalescer, int64_t now_ns,
                         uint32_t outstanding)
{
    VicAdaptive *adaptive = &coalescer->adaptive;

    if (outstanding >= adaptive->peak_depth) {
        adaptive->next_probe_ns =
            now_ns + PENALTY_DECAY_DIVISOR * get_max_delay_ns(coalescer);
    }
    adaptive->peak_depth = MAX(outstanding, adaptive->peak_depth * 7 / 8);
    adaptive->estimated_depth = MAX(outstanding, adaptive->peak_depth / 2);
    adaptive->is_concurrent = outstanding > 1;
    if (adaptive->estimated_depth < coalescer->config.cif_threshold) {
        adaptive->estimated_depth = 0;
        add_penalty(adaptive, now_ns,
                    SHALLOW_QUEUE_PENALTY * get_max_delay_ns(coalescer));
    }
}

/* The deadline has expired: add the guest's idle time to the penalty. */
static void adaptive_on_expire(VicCoalescer *coalescer, int64_t now_ns,
                               uint32_t in_flight)
{
    VicAdaptive *adaptive = &coalescer->adaptive;
    int64_t idle_ns =
        MIN(get_guest_idle_ns(coalescer, now_ns), get_max_delay_ns(coalescer));
    int64_t mean_interval_ns =
        MIN(1000 * VIC_NS_PER_MS / MAX(coalescer->iops, 1),
            get_max_delay_ns(coalescer) / (2 * STALL_INTERVAL_COUNT));

    if (!has_backlog(coalescer, in_flight) ||
        is_disk_saturated(coalescer, in_flight)) {
        return;
    }
    add_penalty(adaptive, now_ns, MAX(idle_ns - mean_interval_ns, 0));
    if (idle_ns > STALL_INTERVAL_COUNT * mean_interval_ns) {
        handle_stall(coalescer, now_ns, in_flight + coalescer->pending_count);
    }
}

static int64_t choose_delivery_time(VicCoalescer *coalescer, int64_t now_ns,
                                    uint32_t in_flight)
{
    VicAdaptive *adaptive = &coalescer->adaptive;

    if (coalescer->iops < coalescer->config.iops_threshold) {
        return now_ns;
    }
    adaptive->peak_depth =
        MAX(adaptive->peak_depth, in_flight + coalescer->pending_count);
    if (is_disk_saturated(coalescer, in_flight)) {
        return VIC_NEVER;
    }
    if (has_backlog(coalescer, in_flight)) {
        if (now_ns >=
            MIN(coalescer->deadline_ns,
                adaptive->last_submit_ns + get_max_delay_ns(coalescer))) {
            adaptive_on_expire(coalescer, now_ns, in_flight);
            return now_ns;
        }
        return is_penalty_within(coalescer, now_ns, DELAY_PENALTY_LIMIT)
                   ? VIC_NEVER
                   : now_ns;
    }
    if (may_probe(coalescer, now_ns)) {
        adaptive->estimated_depth++;
    }
    return now_ns;
}

static void adaptive_on_epoch(VicCoalescer *coalescer, uint32_t cif)
{
    if (coalescer->iops < coalescer->config.iops_threshold) {
        coalescer->adaptive.estimated_depth = coalescer->adaptive.peak_depth =
            0;
    }
}

static int64_t adaptive_on_submit(VicCoalescer *coalescer, int64_t now_ns,
                                  uint32_t cif)
{
    VicAdaptive *adaptive = &coalescer->adaptive;

    /* Do not delay a workload that may be waiting for each command. */
    if (cif + coalescer->pending_count > 1) {
        adaptive->is_concurrent = true;
    } else if (now_ns - coalescer->last_delivery_ns >
               IDLE_TIMEOUT * get_max_delay_ns(coalescer)) {
        adaptive->is_concurrent = false;
    }

    if (!adaptive->estimated_depth && cif > 1 &&
        is_penalty_within(coalescer, now_ns, PROBE_PENALTY_LIMIT)) {
        adaptive->estimated_depth = coalescer->config.cif_threshold;
    }
    if (adaptive->estimated_depth) {
        adaptive->estimated_depth = MAX(adaptive->estimated_depth, cif);
    }
    if (coalescer->pending_count) {
        add_penalty(adaptive, now_ns,
                    -get_guest_idle_ns(coalescer, now_ns) / SAVINGS_DIVISOR);
    }
    adaptive->last_submit_ns = now_ns;
    return coalescer->pending_count
               ? choose_delivery_time(coalescer, now_ns, cif)
               : VIC_NEVER;
}

static int64_t adaptive_on_complete(VicCoalescer *coalescer, int64_t now_ns,
                                    uint32_t cif)
{
    return choose_delivery_time(coalescer, now_ns, cif - 1);
}

const VicPolicyOps vic_adaptive_ops = {
    .on_epoch = adaptive_on_epoch,
    .on_submit = adaptive_on_submit,
    .on_complete = adaptive_on_complete,
    .on_expire = adaptive_on_expire,
};
