/*
 * Helpers for the tests of vic/
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_VIC_FIXTURE_H
#define TESTS_UNIT_VIC_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
#include <glib.h>
#include "vic/coalescer.h"

#define START_NS (1000 * VIC_NS_PER_MS)
#define EPOCH_NS (200 * VIC_NS_PER_MS)
#define DEADLINE_NS (500 * VIC_NS_PER_US)

static inline VicConfig get_default_config(const VicPolicyOps *policy)
{
    return (VicConfig){ .policy = policy,
                        .cif_threshold = 4,
                        .iops_threshold = 2000,
                        .epoch_ms = EPOCH_NS / VIC_NS_PER_MS,
                        .deadline_us = DEADLINE_NS / VIC_NS_PER_US,
                        .disk_depth = 48 };
}

/*
 * Initialize @coalescer, and run one epoch at @iops with no delays.  Return the
 * time at which the next completion ends that epoch.
 */
static inline int64_t run_first_epoch(VicCoalescer *coalescer, VicConfig config,
                                      uint32_t iops)
{
    *coalescer = (VicCoalescer){ 0 };
    vic_coalescer_configure(coalescer, &config, START_NS);
    for (uint32_t i = 0; i < iops * config.epoch_ms / 1000; i++) {
        assert_true(vic_coalescer_complete(coalescer, START_NS, 1, false));
    }
    return START_NS + config.epoch_ms * VIC_NS_PER_MS + 1;
}

#endif
