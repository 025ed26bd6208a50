/*
 * The paper's policy: a delivery ratio from a table of commands in flight
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "vic/coalescer.h"

static void set_ratio(VicPaper *paper, uint32_t count_up, uint32_t skip_up)
{
    paper->count_up = count_up;
    paper->skip_up = skip_up;
}

/* Algorithm 1 */
static void paper_on_epoch(VicCoalescer *coalescer, uint32_t cif)
{
    uint32_t threshold = coalescer->config.cif_threshold;

    if (coalescer->iops < coalescer->config.iops_threshold || cif < threshold) {
        set_ratio(&coalescer->paper, 1, 1);
    } else if (cif < 2 * threshold) {
        set_ratio(&coalescer->paper, 4, 5);
    } else if (cif < 3 * threshold) {
        set_ratio(&coalescer->paper, 3, 4);
    } else if (cif < 4 * threshold) {
        set_ratio(&coalescer->paper, 2, 3);
    } else {
        set_ratio(&coalescer->paper, 1, cif / (2 * threshold));
    }
}

/* Algorithm 2 */
static int64_t paper_on_complete(VicCoalescer *coalescer, int64_t now_ns,
                                 uint32_t cif)
{
    VicPaper *paper = &coalescer->paper;
    uint32_t counter = ++paper->sequence_index;

    if (cif < coalescer->config.cif_threshold || paper->skip_up <= 1) {
        paper->sequence_index = 0;
        return now_ns;
    }
    if (counter >= paper->skip_up) {
        paper->sequence_index = 0;
    } else if (counter >= paper->count_up) {
        return VIC_NEVER;
    }

    /*
     * Section 3.3 posts the interrupt but omits the IPI if the last one was
     * recent.  An irqfd cannot post without a kick, so it is delayed instead.
     */
    return coalescer->last_delivery_ns +
           coalescer->config.min_interval_us * VIC_NS_PER_US;
}

const VicPolicyOps vic_paper_ops = {
    .on_epoch = paper_on_epoch,
    .on_complete = paper_on_complete,
};
