/*
 * Tests of the parameter table and of validation against it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/parameters.h"
#include "image/codec.h"
#include "migrate-mig/codec/compressor.h"
#include "migrate-mig/format.h"

static constexpr uint64_t MIB = 1 << 20;

static void assert_error_message(GError **error, const char *expected)
{
    assert_non_null(*error);
    assert_string_equal((*error)->message, expected);
    g_clear_error(error);
}

static void test_defaults_are_valid(void **state)
{
    for (const HaliteParamSpec *spec = halite_params; spec->name; spec++) {
        assert_ptr_equal(halite_param_get(spec->name), spec);
        if (spec->type == HALITE_PARAM_ENUM) {
            assert_true(spec->default_value <
                        g_strv_length((char **)spec->choices));
        } else if (spec->type == HALITE_PARAM_UINT8 ||
                   spec->type == HALITE_PARAM_UINT32 ||
                   spec->type == HALITE_PARAM_SIZE) {
            uint64_t type_max = spec->type == HALITE_PARAM_UINT8 ? UINT8_MAX
                                : spec->type == HALITE_PARAM_UINT32
                                    ? UINT32_MAX
                                    : UINT64_MAX;

            assert_true(spec->range.max && spec->range.max <= type_max);
            assert_true(spec->xml_max <= spec->range.max);
            assert_true(halite_param_is_in_range(spec, HALITE_PARAM_IN_XML,
                                                 spec->default_value));
        }
    }
}

static void test_range_depends_on_context(void **state)
{
    static const struct {
        const char *name;
        uint64_t value;
        bool at_set, at_save, in_xml;
    } cases[] = {
        { "halite-level", 0, true, false, false },
        { "halite-level", 19, true, true, true },
        { "halite-level", 255, true, false, false },
        { "halite-level", 256, false, false, false },
        { "halite-buffer-size", 0, true, true, true },
        { "halite-buffer-size", 16 * MIB - 1, true, false, false },
        { "halite-buffer-size", UINT64_MAX, true, true, true },
        { "halite-record-time", 30'000, true, true, true },
        { "halite-record-time", 30'001, true, true, false },
        { "mig-history-size", 0, true, true, true },
        { "mig-history-size", 1, false, false, false },
        { "mig-history-size", 65536 * MIB + 1, false, false, false },
        { "vic-cif-threshold", 0, false, false, false },
        { "vic-cif-threshold", 2, true, true, true },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const HaliteParamSpec *spec = halite_param_get(cases[i].name);
        uint64_t value = cases[i].value;

        assert_int_equal(
            halite_param_is_in_range(spec, HALITE_PARAM_AT_SET, value),
            cases[i].at_set);
        assert_int_equal(
            halite_param_is_in_range(spec, HALITE_PARAM_AT_SAVE, value),
            cases[i].at_save);
        assert_int_equal(
            halite_param_is_in_range(spec, HALITE_PARAM_IN_XML, value),
            cases[i].in_xml);
    }
}

static void test_errors_give_name_value_and_range(void **state)
{
    GError *error = nullptr;

    assert_false(halite_param_check_number(halite_param_get("mig-level"),
                                           HALITE_PARAM_AT_SET, 8, &error));
    assert_error_message(&error, "Invalid value '8': parameter 'mig-level' "
                                 "must be an integer from 0 to 7");

    assert_false(halite_param_check_number(halite_param_get("mig-history-size"),
                                           HALITE_PARAM_AT_SET, MIB, &error));
    assert_error_message(&error,
                         "Invalid value '1 MiB': parameter 'mig-history-size' "
                         "must be 0, or a size from 16 MiB to 64 GiB");

    assert_false(
        halite_param_check_number(halite_param_get("halite-buffer-size"),
                                  HALITE_PARAM_AT_SAVE, 4096, &error));
    assert_error_message(&error,
                         "Invalid value '4096': parameter 'halite-buffer-size' "
                         "must be 0, or at least 16 MiB");

    assert_int_equal(halite_param_parse_enum(halite_param_get("halite-codec"),
                                             "LZ4", &error),
                     -1);
    assert_error_message(&error,
                         "Invalid value 'LZ4': parameter 'halite-codec' must "
                         "be 'zstd', 'lz4', 'zlib' or 'auto'");

    assert_false(
        halite_param_check_codec_level(HALITE_CODEC_ID_ZLIB, 10, &error));
    assert_error_message(&error, "zlib has levels 1 to 9, not 10");
}

static void test_flags_are_parsed(void **state)
{
    const HaliteParamSpec *spec = halite_param_get("mig-without");

    assert_int_equal(halite_param_parse_flags(spec, nullptr, nullptr), 0);
    assert_int_equal(halite_param_parse_flags(spec, " Free,, delta\n", nullptr),
                     1 << 0 | 1 << 6);
    assert_int_equal(halite_param_parse_flags(spec, "free,x", nullptr), -1);
}

/* The table includes no library's header, so compare their constants here. */
static void test_table_matches_the_libraries(void **state)
{
    const HaliteParamSpec *codec = halite_param_get("halite-codec");
    const HaliteParamSpec *history = halite_param_get("mig-history-size");
    unsigned max_level = 0;

    assert_int_equal(g_strv_length((char **)codec->choices),
                     HALITE_CODEC_COUNT);
    for (HaliteCodecId id = 0; id < HALITE_CODEC_COUNT; id++) {
        assert_string_equal(codec->choices[id], halite_codec_get_name(id));
        max_level = MAX(max_level, codec->max_levels[id]);
    }
    assert_int_equal(halite_param_get("halite-level")->range.max, max_level);
    assert_int_equal(history->range.min, HMIG_HISTORY_MIN);
    assert_int_equal(history->range.max, HMIG_HISTORY_MAX);
    assert_int_equal(halite_param_get("mig-level")->range.max, HMIG_LEVEL_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults_are_valid),
        cmocka_unit_test(test_range_depends_on_context),
        cmocka_unit_test(test_errors_give_name_value_and_range),
        cmocka_unit_test(test_flags_are_parsed),
        cmocka_unit_test(test_table_matches_the_libraries),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
