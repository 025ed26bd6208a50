/*
 * The interface and the configuration of an interrupt coalescing policy
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIC_POLICY_H
#define VIC_POLICY_H

#include <stdbool.h>
#include <stdint.h>

/* Timestamps are nanoseconds on a monotonic clock. */
#define VIC_NS_PER_US INT64_C(1000)
#define VIC_NS_PER_MS INT64_C(1000000)
#define VIC_NEVER INT64_MAX

typedef struct VicCoalescer VicCoalescer;

/*
 * on_submit() and on_complete() return the time at which to deliver the pending
 * completions; @now_ns or earlier means immediately.  The coalescer enforces
 * the deadline, so a policy may always return VIC_NEVER.  @cif is the number of
 * commands in flight.  Only on_complete() is required.
 */
typedef struct VicPolicyOps {
    /* A new epoch has begun, and coalescer->iops is that of the last one. */
    void (*on_epoch)(VicCoalescer *coalescer, uint32_t cif);
    /* The guest has issued a command, which @cif includes. */
    int64_t (*on_submit)(VicCoalescer *coalescer, int64_t now_ns, uint32_t cif);
    /* A command has completed.  @cif and pending_count both include it. */
    int64_t (*on_complete)(VicCoalescer *coalescer, int64_t now_ns,
                           uint32_t cif);
    /* The deadline has expired, and a delivery follows. */
    void (*on_expire)(VicCoalescer *coalescer, int64_t now_ns, uint32_t cif);
} VicPolicyOps;

typedef struct VicConfig {
    const VicPolicyOps *policy;
    uint32_t cif_threshold;   /* commands in flight; not 0 */
    uint32_t iops_threshold;  /* a slower queue is never delayed */
    uint32_t epoch_ms;        /* how often IOPS is measured */
    uint32_t deadline_us;     /* the maximum delay of an interrupt */
    uint32_t min_interval_us; /* between interrupts, in the paper's policy */
    uint32_t disk_depth;      /* saturates the disk, in the adaptive policy */
} VicConfig;

#endif
