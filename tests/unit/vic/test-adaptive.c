/*
 * Tests of the adaptive policy, with a simulated closed-loop workload
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

#define SECOND_NS (1000 * VIC_NS_PER_MS)
#define UNSATURATED_DEPTH 1024 /* a disk depth that no workload reaches */

typedef struct Workload {
    uint32_t depth;
    int64_t submit_cost_ns; /* the guest's CPU time per command */
    int64_t disk_latency_ns;
    bool in_bursts; /* all must complete before the next submission */
} Workload;

static int64_t now_ns;

static VicCoalescer create_coalescer(uint32_t disk_depth)
{
    VicConfig config = get_default_config(&vic_adaptive_ops);
    VicCoalescer coalescer = { 0 };

    config.disk_depth = disk_depth;
    vic_coalescer_configure(&coalescer, &config, now_ns);
    return coalescer;
}

/* Run @workload from idle to idle, and return the increase of the counters. */
static VicCounters run_workload(VicCoalescer *coalescer, Workload workload,
                                int64_t duration_ns)
{
    int64_t completion_ns[UNSATURATED_DEPTH] = { 0 };
    uint32_t backlog = workload.depth, submitted = 0, completed = 0,
             notified = 0;
    int64_t end_ns = now_ns + duration_ns, next_submit_ns = now_ns;
    VicCounters before = coalescer->counters;

    while (now_ns < end_ns || notified < submitted) {
        uint32_t cif = submitted - completed;
        int64_t submit_ns =
            backlog && now_ns < end_ns ? next_submit_ns : VIC_NEVER;
        int64_t complete_ns =
            cif ? completion_ns[completed % workload.depth] : VIC_NEVER;
        bool deliver;

        now_ns = MIN(MIN(submit_ns, complete_ns), coalescer->deadline_ns);
        assert_true(now_ns != VIC_NEVER);
        if (now_ns == submit_ns) {
            completion_ns[submitted++ % workload.depth] =
                now_ns + workload.disk_latency_ns;
            backlog--;
            /* The first two overlap, as some do in any real workload. */
            next_submit_ns =
                submitted > 1 ? now_ns + workload.submit_cost_ns : now_ns;
            deliver = vic_coalescer_submit(coalescer, now_ns, cif + 1);
        } else if (now_ns == complete_ns) {
            completed++;
            deliver = vic_coalescer_complete(coalescer, now_ns, cif, false);
        } else {
            deliver = vic_coalescer_expire(coalescer, now_ns, cif);
        }
        if (deliver && (!workload.in_bursts || completed == submitted)) {
            next_submit_ns =
                backlog ? next_submit_ns : now_ns + workload.submit_cost_ns;
            backlog += completed - notified;
            notified = completed;
        }
    }
    return (VicCounters){
        .completions = coalescer->counters.completions - before.completions,
        .delayed = coalescer->counters.delayed - before.delayed,
        .deliveries = coalescer->counters.deliveries - before.deliveries,
    };
}

static VicCounters run_after_warm_up(VicCoalescer coalescer, Workload workload)
{
    run_workload(&coalescer, workload, 2 * EPOCH_NS);
    return run_workload(&coalescer, workload, 2 * SECOND_NS);
}

static void test_depth_one_is_never_delayed(void **state)
{
    VicCoalescer coalescer = create_coalescer(1);

    assert_int_equal(
        run_workload(&coalescer,
                     (Workload){ 1, 10 * VIC_NS_PER_US, VIC_NS_PER_US },
                     SECOND_NS)
            .delayed,
        0);
    assert_true(coalescer.iops > 50000);
}

static void test_low_iops_is_never_delayed(void **state)
{
    VicCoalescer coalescer = create_coalescer(1);

    assert_int_equal(
        run_workload(&coalescer,
                     (Workload){ 128, 10 * VIC_NS_PER_US, 70 * VIC_NS_PER_MS },
                     5 * SECOND_NS)
            .delayed,
        0);
    assert_true(coalescer.iops > 1500);
}

static void test_depth_is_estimated_with_a_fast_disk(void **state)
{
    VicCounters counters =
        run_after_warm_up(create_coalescer(UNSATURATED_DEPTH),
                          (Workload){ 32, 10 * VIC_NS_PER_US, VIC_NS_PER_US });

    assert_true(counters.completions > 16 * counters.deliveries);
}

static void test_depth_estimate_is_reset(void **state)
{
    Workload deep = { 64, 10 * VIC_NS_PER_US, VIC_NS_PER_US },
             serial = { 1, 10 * VIC_NS_PER_US, VIC_NS_PER_US };
    VicCoalescer coalescer = create_coalescer(UNSATURATED_DEPTH);

    run_workload(&coalescer, deep, SECOND_NS);
    assert_in_range(run_workload(&coalescer, serial, SECOND_NS).delayed, 0, 1);

    run_workload(&coalescer, deep, SECOND_NS);
    now_ns += 10 * VIC_NS_PER_MS;
    assert_int_equal(run_workload(&coalescer, serial, SECOND_NS).delayed, 0);
}

/* Simulated interrupts cost nothing, so any loss is due to the policy. */
static void test_throughput_is_preserved(void **state)
{
    static const uint32_t depths[] = { 2, 3, 4, 8, 16, 20, 38, 64, 128 };
    static const int64_t latencies_ns[] = { VIC_NS_PER_US, 100 * VIC_NS_PER_US,
                                            3 * VIC_NS_PER_MS };

    for (size_t i = 0; i < G_N_ELEMENTS(depths); i++) {
        for (size_t j = 0; j < 2 * G_N_ELEMENTS(latencies_ns); j++) {
            Workload workload = { depths[i], 20 * VIC_NS_PER_US,
                                  latencies_ns[j / 2], j % 2 };
            VicCoalescer disabled = create_coalescer(UNSATURATED_DEPTH);
            uint64_t baseline_count;

            disabled.config.iops_threshold = UINT32_MAX;
            baseline_count = run_after_warm_up(disabled, workload).completions;
            assert_in_range(
                run_after_warm_up(create_coalescer(UNSATURATED_DEPTH), workload)
                    .completions,
                baseline_count * 96 / 100, baseline_count * 101 / 100);
        }
    }
}

static void test_saturated_disk_delays_an_idle_guest(void **state)
{
    Workload workload = { 64, 10 * VIC_NS_PER_US, 3 * VIC_NS_PER_MS };
    VicCounters unsaturated =
        run_after_warm_up(create_coalescer(UNSATURATED_DEPTH), workload);
    VicCounters saturated = run_after_warm_up(create_coalescer(48), workload);

    assert_true(unsaturated.completions < 4 * unsaturated.deliveries);
    assert_true(saturated.completions > 8 * saturated.deliveries);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_depth_one_is_never_delayed),
        cmocka_unit_test(test_low_iops_is_never_delayed),
        cmocka_unit_test(test_depth_is_estimated_with_a_fast_disk),
        cmocka_unit_test(test_depth_estimate_is_reset),
        cmocka_unit_test(test_throughput_is_preserved),
        cmocka_unit_test(test_saturated_disk_delays_an_idle_guest),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
