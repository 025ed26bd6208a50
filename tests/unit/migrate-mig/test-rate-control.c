/*
 * The link's rate is estimated, and the compression level follows it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

#include "migrate-mig/transport/level-control.h"
#include "migrate-mig/transport/link-estimator.h"

static constexpr double RTT_S = 0.04;
static constexpr size_t MIB = 1 << 20;

/* Send four fragments at once; return the time of the last acknowledgement. */
static double send_burst(HmigLinkEstimator *link, double now_s, double rate)
{
    uint64_t total_bytes = link->sent_bytes;

    for (int i = 0; i < 4; i++) {
        hmig_link_estimator_record_send(link, HMIG_FRAGMENT_SIZE_MAX, now_s);
    }
    now_s += RTT_S;
    for (int i = 0; i < 4; i++) {
        now_s += HMIG_FRAGMENT_SIZE_MAX / rate;
        assert_true(hmig_link_estimator_record_ack(
            link, total_bytes += HMIG_FRAGMENT_SIZE_MAX, now_s));
    }
    return now_s;
}

static void test_rate_excludes_idle_time_and_follows_changes(void **state)
{
    static const double rates[] = { 1e6, 100e6, 10e6 };
    double now_s = 0;
    HmigLinkEstimator link;

    hmig_link_estimator_init(&link, RTT_S);
    for (size_t i = 0; i < G_N_ELEMENTS(rates); i++) {
        for (size_t sent_bytes = 0; sent_bytes < 3 * rates[i];
             sent_bytes += 4 * HMIG_FRAGMENT_SIZE_MAX) {
            now_s = send_burst(&link, now_s + 1, rates[i]);
        }
        assert_in_range(hmig_link_estimator_get_rate(&link), 0.95 * rates[i],
                        1.05 * rates[i]);
    }
    hmig_link_estimator_clear(&link);
}

static void test_simultaneous_acks_do_not_inflate_capacity(void **state)
{
    HmigLinkEstimator link;

    hmig_link_estimator_init(&link, RTT_S);
    for (int i = 0; i < 100; i++) {
        hmig_link_estimator_record_send(&link, HMIG_FRAGMENT_SIZE_MAX, 0);
    }
    for (int i = 1; i <= 100; i++) {
        assert_true(hmig_link_estimator_record_ack(
            &link, i * HMIG_FRAGMENT_SIZE_MAX, 1));
    }
    assert_in_range(hmig_link_estimator_get_capacity(&link), 1,
                    110 * HMIG_FRAGMENT_SIZE_MAX);
    hmig_link_estimator_clear(&link);
}

static void test_level_depends_on_time_limit_and_host_speed(void **state)
{
    HmigLevelControl level_control = { 0 };
    int level = hmig_level_control_choose(&level_control, 4 * MIB, 0.1);

    assert_int_equal(hmig_level_control_choose(&level_control, 4 * MIB, 0), 1);
    assert_int_equal(hmig_level_control_choose(&level_control, 4 * MIB, 60),
                     HMIG_LEVEL_MAX);
    assert_in_range(level, 2, HMIG_LEVEL_MAX - 1);
    hmig_level_control_record(&level_control, level, 4 * MIB, 0.5);
    assert_in_range(hmig_level_control_choose(&level_control, 4 * MIB, 0.1), 1,
                    level - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rate_excludes_idle_time_and_follows_changes),
        cmocka_unit_test(test_simultaneous_acks_do_not_inflate_capacity),
        cmocka_unit_test(test_level_depends_on_time_limit_and_host_speed),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
