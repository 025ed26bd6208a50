/*
 * The policy of "vIC: Interrupt Coalescing for Virtual Machine Storage Device
 * IO" (USENIX ATC 2011), section 3
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIC_PAPER_H
#define VIC_PAPER_H

#include "vic/policy.h"

/* Of every @skip_up completions, @count_up interrupt the guest. */
typedef struct VicPaper {
    uint32_t count_up;
    uint32_t skip_up;
    uint32_t sequence_index; /* the paper's counter, minus one */
} VicPaper;

extern const VicPolicyOps vic_paper_ops;

#endif
