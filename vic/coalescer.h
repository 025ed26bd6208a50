/*
 * The coalescer: delay one queue's completion interrupts, as a policy decides
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIC_COALESCER_H
#define VIC_COALESCER_H

#include "vic/adaptive.h"
#include "vic/paper.h"

typedef struct VicCounters {
    uint64_t completions;
    uint64_t delayed;    /* completions not delivered immediately */
    uint64_t deliveries; /* for any reason, including the next two */
    uint64_t timeouts;
    uint64_t flushes;
    uint64_t
        hold_ns; /* summed over deliveries: the oldest completion's delay */
} VicCounters;

/* Zero-initialize it.  Not thread-safe: the owner serializes all access. */
struct VicCoalescer {
    VicConfig config;
    VicCounters counters;

    uint32_t pending_count; /* completions not yet notified to the guest */
    int64_t first_pending_ns;
    int64_t deadline_ns; /* when to call vic_coalescer_expire(), or VIC_NEVER */
    int64_t last_delivery_ns;

    int64_t epoch_start_ns;
    VicCounters epoch_start_counters;
    uint32_t iops; /* in the last epoch */
    double ratio;  /* deliveries per completion in the last epoch */

    VicPaper paper;
    VicAdaptive adaptive;
};

/* Reset all state except the counters.  No completion may be pending. */
void vic_coalescer_configure(VicCoalescer *coalescer, const VicConfig *config,
                             int64_t now_ns);

/*
 * Each of the next four returns true if the caller must now notify the guest.
 * @cif is the number of commands in flight, including the one that has just
 * been submitted or is just completing.
 */
bool vic_coalescer_submit(VicCoalescer *coalescer, int64_t now_ns,
                          uint32_t cif);

/* An @urgent completion is delivered immediately, with all pending ones. */
bool vic_coalescer_complete(VicCoalescer *coalescer, int64_t now_ns,
                            uint32_t cif, bool urgent);

/* Does nothing before coalescer->deadline_ns. */
bool vic_coalescer_expire(VicCoalescer *coalescer, int64_t now_ns,
                          uint32_t cif);

bool vic_coalescer_flush(VicCoalescer *coalescer, int64_t now_ns);

/* Whether @iops and @ratio are stale, since only a completion ends an epoch */
bool vic_coalescer_is_idle(const VicCoalescer *coalescer, int64_t now_ns);

#endif
