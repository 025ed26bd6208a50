/*
 * Tests of the paper's policy against the paper's own examples
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fixture.h"

/* @expected has a 'y' for each completion that interrupts, else an 'n'. */
static void check_sequence(VicCoalescer *coalescer, int64_t now_ns,
                           uint32_t cif, const char *expected)
{
    g_autofree char *actual = g_strdup(expected);

    for (char *c = actual; *c; c++) {
        *c = vic_coalescer_complete(coalescer, now_ns, cif, false) ? 'y' : 'n';
    }
    assert_string_equal(actual, expected);
}

static void check_first_sequence(uint32_t iops, uint32_t cif,
                                 const char *expected)
{
    VicCoalescer coalescer;
    int64_t now_ns =
        run_first_epoch(&coalescer, get_default_config(&vic_paper_ops), iops);

    check_sequence(&coalescer, now_ns, cif, expected);
}

/* Section 3.2.2: the ratios 3/4 and 1/5 */
static void test_example_sequences(void **state)
{
    check_first_sequence(20000, 8, "yynyyyny");
    check_first_sequence(20000, 40, "nnnnynnnny");
}

/* Both ends of each row of Table 1, and the same at another threshold */
static void test_ratio_table(void **state)
{
    static const struct {
        uint32_t threshold, cif, count_up, skip_up;
    } rows[] = {
        { 4, 1, 1, 1 },  { 4, 3, 1, 1 },  { 4, 4, 4, 5 },    { 4, 7, 4, 5 },
        { 4, 8, 3, 4 },  { 4, 11, 3, 4 }, { 4, 12, 2, 3 },   { 4, 15, 2, 3 },
        { 4, 16, 1, 2 }, { 4, 64, 1, 8 }, { 4, 128, 1, 16 }, { 2, 2, 4, 5 },
        { 2, 4, 3, 4 },  { 2, 6, 2, 3 },  { 2, 64, 1, 16 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        VicConfig config = get_default_config(&vic_paper_ops);
        uint32_t delivered = 0;
        VicCoalescer coalescer;
        int64_t now_ns;

        config.cif_threshold = rows[i].threshold;
        now_ns = run_first_epoch(&coalescer, config, 20000);
        for (uint32_t n = 0; n < 10 * rows[i].skip_up; n++) {
            delivered +=
                vic_coalescer_complete(&coalescer, now_ns, rows[i].cif, false);
        }
        assert_int_equal(delivered, 10 * rows[i].count_up);
    }
}

static void test_iops_threshold(void **state)
{
    check_first_sequence(1995, 64, "yyyyyyyy");
    check_first_sequence(2005, 64, "nnnnnnny");
}

static void test_low_cif_delivers_and_restarts_the_count(void **state)
{
    VicCoalescer coalescer;
    int64_t now_ns =
        run_first_epoch(&coalescer, get_default_config(&vic_paper_ops), 20000);

    check_sequence(&coalescer, now_ns, 40, "nnn");
    check_sequence(&coalescer, now_ns, 3, "y");
    check_sequence(&coalescer, now_ns, 40, "nnnny");
}

static void test_ratio_only_changes_with_the_epoch(void **state)
{
    VicCoalescer coalescer;
    int64_t now_ns =
        run_first_epoch(&coalescer, get_default_config(&vic_paper_ops), 20000);

    for (int i = 0; i < 500; i++) {
        check_sequence(&coalescer, now_ns, 16, "ny");
    }
    check_sequence(&coalescer, now_ns + EPOCH_NS, 64, "nyny");
    check_sequence(&coalescer, now_ns + EPOCH_NS + 1, 64, "nnnnnnny");
}

static void test_min_interval(void **state)
{
    VicConfig config = get_default_config(&vic_paper_ops);
    VicCoalescer coalescer;
    int64_t now_ns;

    config.min_interval_us = 100;
    now_ns = run_first_epoch(&coalescer, config, 20000);
    check_sequence(&coalescer, now_ns, 4, "y");
    check_sequence(&coalescer, now_ns + 30 * VIC_NS_PER_US, 4, "nn");
    assert_false(
        vic_coalescer_expire(&coalescer, now_ns + 100 * VIC_NS_PER_US - 1, 4));
    assert_true(
        vic_coalescer_expire(&coalescer, now_ns + 100 * VIC_NS_PER_US, 4));

    /* It does not apply to a shallow queue, nor to a slow one. */
    check_sequence(&coalescer, now_ns + 100 * VIC_NS_PER_US, 1, "yy");
    now_ns = run_first_epoch(&coalescer, config, 1000);
    check_sequence(&coalescer, now_ns, 64, "yyy");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_example_sequences),
        cmocka_unit_test(test_ratio_table),
        cmocka_unit_test(test_iops_threshold),
        cmocka_unit_test(test_low_cif_delivers_and_restarts_the_count),
        cmocka_unit_test(test_ratio_only_changes_with_the_epoch),
        cmocka_unit_test(test_min_interval),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
