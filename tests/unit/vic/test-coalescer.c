/*
 * Tests of the coalescer's guarantees, which apply to every policy
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

static int64_t return_never(VicCoalescer *coalescer, int64_t now_ns,
                            uint32_t cif)
{
    return VIC_NEVER;
}

static const VicPolicyOps delay_all_ops = { .on_complete = return_never };

static VicCoalescer create_with_one_pending(void)
{
    VicConfig config = get_default_config(&delay_all_ops);
    VicCoalescer coalescer = { 0 };

    vic_coalescer_configure(&coalescer, &config, START_NS);
    assert_false(vic_coalescer_complete(&coalescer, START_NS, 64, false));
    return coalescer;
}

static void test_deadline_starts_at_the_oldest_completion(void **state)
{
    VicCoalescer coalescer = create_with_one_pending();

    assert_false(vic_coalescer_complete(&coalescer, START_NS + DEADLINE_NS / 2,
                                        63, false));
    assert_false(
        vic_coalescer_expire(&coalescer, START_NS + DEADLINE_NS - 1, 62));
    assert_true(vic_coalescer_expire(&coalescer, START_NS + DEADLINE_NS, 62));
    assert_false(
        vic_coalescer_expire(&coalescer, START_NS + 2 * DEADLINE_NS, 62));
    assert_int_equal(coalescer.counters.timeouts, 1);
    assert_int_equal(coalescer.counters.delayed, 2);
    assert_int_equal(coalescer.counters.hold_ns, DEADLINE_NS);
}

static void test_any_event_delivers_after_the_deadline(void **state)
{
    VicCoalescer coalescer = create_with_one_pending();

    assert_true(
        vic_coalescer_complete(&coalescer, START_NS + DEADLINE_NS, 63, false));
    coalescer = create_with_one_pending();
    assert_true(vic_coalescer_submit(&coalescer, START_NS + DEADLINE_NS, 64));
}

static void test_urgent_and_flush(void **state)
{
    VicCoalescer coalescer = create_with_one_pending();

    assert_true(vic_coalescer_complete(&coalescer, START_NS, 63, true));
    assert_false(vic_coalescer_flush(&coalescer, START_NS));
    assert_int_equal(coalescer.counters.flushes, 0);

    coalescer = create_with_one_pending();
    assert_true(vic_coalescer_flush(&coalescer, START_NS));
    assert_int_equal(coalescer.counters.flushes, 1);
    assert_int_equal(coalescer.pending_count, 0);
}

static void test_iops_and_ratio(void **state)
{
    VicCoalescer coalescer = create_with_one_pending();

    for (int i = 1; i < 1000; i++) {
        vic_coalescer_complete(&coalescer, START_NS, 64, i % 4 == 3);
    }
    vic_coalescer_complete(&coalescer, START_NS + 250 * VIC_NS_PER_MS, 64,
                           false);
    assert_int_equal(coalescer.iops, 4000);
    assert_true(coalescer.ratio == 0.25);
    assert_false(vic_coalescer_is_idle(
        &coalescer, START_NS + 250 * VIC_NS_PER_MS + EPOCH_NS));
    assert_true(vic_coalescer_is_idle(
        &coalescer, START_NS + 250 * VIC_NS_PER_MS + 3 * EPOCH_NS));
}

/* Random events, checked against a model outside the coalescer */
static void check_all_delivered_by_deadline(const VicPolicyOps *policy,
                                            uint32_t seed)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    VicConfig config = get_default_config(policy);
    int64_t now_ns = START_NS, oldest_pending_ns = VIC_NEVER;
    VicCoalescer coalescer = { 0 };
    uint32_t cif = 32;

    config.epoch_ms = 5;
    config.min_interval_us = g_rand_int_range(rand, 0, 1000);
    config.disk_depth = g_rand_int_range(rand, 1, 64);
    vic_coalescer_configure(&coalescer, &config, now_ns);

    for (int i = 0; i < 20000; i++) {
        int64_t next_event_ns =
            now_ns + g_rand_int_range(rand, 0, 100 * VIC_NS_PER_US);
        bool delivered;

        now_ns = MIN(next_event_ns, coalescer.deadline_ns);
        if (now_ns < next_event_ns) {
            delivered = vic_coalescer_expire(&coalescer, now_ns, cif);
            assert_true(delivered);
        } else if (!cif || g_rand_boolean(rand)) {
            delivered = vic_coalescer_submit(&coalescer, now_ns, ++cif);
        } else {
            oldest_pending_ns = MIN(oldest_pending_ns, now_ns);
            delivered =
                vic_coalescer_complete(&coalescer, now_ns, cif--, false);
        }

        if (delivered) {
            assert_true(oldest_pending_ns <= now_ns &&
                        now_ns <= oldest_pending_ns + DEADLINE_NS);
            oldest_pending_ns = VIC_NEVER;
        }
        assert_int_equal(coalescer.pending_count != 0,
                         oldest_pending_ns != VIC_NEVER);
        assert_true(!coalescer.pending_count ||
                    coalescer.deadline_ns <= oldest_pending_ns + DEADLINE_NS);
    }
    assert_true(coalescer.counters.delayed > 0);
}

static void test_all_delivered_by_deadline(void **state)
{
    for (uint32_t seed = 0; seed < 20; seed++) {
        check_all_delivered_by_deadline(&vic_adaptive_ops, seed);
        check_all_delivered_by_deadline(&vic_paper_ops, seed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_deadline_starts_at_the_oldest_completion),
        cmocka_unit_test(test_any_event_delivers_after_the_deadline),
        cmocka_unit_test(test_urgent_and_flush),
        cmocka_unit_test(test_iops_and_ratio),
        cmocka_unit_test(test_all_delivered_by_deadline),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
