/*
 * The adaptive policy: interrupt the guest just before it becomes idle
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIC_ADAPTIVE_H
#define VIC_ADAPTIVE_H

#include "vic/policy.h"

typedef struct VicAdaptive {
    uint32_t estimated_depth; /* the guest's queue depth; 0 if too low */
    uint32_t peak_depth;      /* recent maximum of outstanding commands */
    bool is_concurrent;       /* the workload has had 2 commands outstanding */
    int64_t last_submit_ns;
    int64_t next_probe_ns;  /* when the estimate may exceed @peak_depth */
    int64_t penalty_end_ns; /* when the penalty will have decayed to 0 */
} VicAdaptive;

extern const VicPolicyOps vic_adaptive_ops;

#endif
