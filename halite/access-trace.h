/*
 * Record the order in which each vCPU first accesses its pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_ACCESS_TRACE_H
#define HALITE_ACCESS_TRACE_H

#include "image/page-order.h"
#include "image/progress.h"

#define HALITE_ACCESS_TRACE_MAX 262144 /* accesses */
/* Upper bound, in bytes, for a full trace and its page order */
#define HALITE_ACCESS_TRACE_SIZE_MAX \
    (sizeof(uint32_t) * 3 * HALITE_ACCESS_TRACE_MAX)

/* All functions but halite_access_trace_free() are thread-safe. */
typedef struct HaliteAccessTrace HaliteAccessTrace;

/* @vcpu_tids is as for halite_vcpu_resolver_new(). */
HaliteAccessTrace *halite_access_trace_new(GArray *vcpu_tids,
                                           HaliteProgress *progress);
void halite_access_trace_free(HaliteAccessTrace *trace);

/*
 * Record that thread @tid faulted on @page.  Return false if the trace is full
 * or has ended.
 */
bool halite_access_trace_add(HaliteAccessTrace *trace, int tid, uint32_t page);

/*
 * End the trace and return its page order, which has a block boundary between
 * the pages of different vCPUs.
 */
GArray *halite_access_trace_end(HaliteAccessTrace *trace);

#endif
