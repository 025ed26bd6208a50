/*
 * Record the order in which each vCPU first accesses its pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/access-trace.h"

#include "halite/vcpu-resolver.h"
#include "util/thread.h"

/*
 * A segment holds consecutive accesses of one vCPU, enough for a few locality
 * blocks.  Segments are ordered by their first access, so that readahead serves
 * all vCPUs.
 */
static constexpr unsigned SEGMENT_PAGES_MAX = 128;

struct HaliteAccessTrace {
    pthread_mutex_t lock;
    HaliteProgress *progress;
    HaliteVcpuResolver *resolver;
    GPtrArray *segments;
    GArray **open_segments; /* [0] for devices, [1 + n] for vCPU n */
    unsigned remaining_capacity;
};

HaliteAccessTrace *halite_access_trace_new(GArray *vcpu_tids,
                                           HaliteProgress *progress)
{
    HaliteAccessTrace *trace = g_new(HaliteAccessTrace, 1);

    *trace = (HaliteAccessTrace){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .progress = progress,
        .resolver = halite_vcpu_resolver_new(vcpu_tids),
        .segments =
            g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
        .open_segments = g_new0(GArray *, 1 + vcpu_tids->len),
        .remaining_capacity = HALITE_ACCESS_TRACE_MAX,
    };
    return trace;
}

void halite_access_trace_free(HaliteAccessTrace *trace)
{
    halite_vcpu_resolver_free(trace->resolver);
    g_ptr_array_unref(trace->segments);
    g_free(trace->open_segments);
    g_free(trace);
}

bool halite_access_trace_add(HaliteAccessTrace *trace, int tid, uint32_t page)
{
    GArray **segment;
    int vcpu_index;
    HALITE_LOCK_GUARD(&trace->lock);

    if (!trace->remaining_capacity) {
        return false;
    }
    trace->remaining_capacity--;
    vcpu_index = halite_vcpu_resolver_find_index(trace->resolver, tid);
    segment = &trace->open_segments[1 + vcpu_index];
    if (!*segment || (*segment)->len == SEGMENT_PAGES_MAX) {
        *segment = halite_order_new();
        g_ptr_array_add(trace->segments, *segment);
    }
    halite_order_add(*segment, page);
    trace->progress->traced_faults++;
    trace->progress->vcpu_faults += vcpu_index >= 0;
    return true;
}

GArray *halite_access_trace_end(HaliteAccessTrace *trace)
{
    GArray *order = halite_order_new();
    HALITE_LOCK_GUARD(&trace->lock);

    trace->remaining_capacity = 0;
    for (unsigned i = 0; i < trace->segments->len; i++) {
        const GArray *segment = g_ptr_array_index(trace->segments, i);

        g_array_append_vals(order, segment->data, segment->len);
        halite_order_add(order, HALITE_ORDER_BLOCK_BOUNDARY);
    }
    return order;
}
