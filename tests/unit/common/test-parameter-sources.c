/*
 * Compare the parameter table with the QAPI schema and the user documentation
 *
 * The working directory must be the root of the source tree.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/parameters.h"

#define SCHEMA_PATH "common/qemu/halite-parameters.json"

/* Return group 1 of the first match of the formatted pattern in @path. */
G_GNUC_PRINTF(2, 3)
static char *search_file(const char *path, const char *format, ...)
{
    g_autoptr(GMatchInfo) match = nullptr;
    g_autoptr(GRegex) regex = nullptr;
    g_autofree char *pattern = nullptr;
    g_autofree char *text = nullptr;
    va_list arguments;

    va_start(arguments, format);
    pattern = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    regex = g_regex_new(pattern, G_REGEX_MULTILINE, 0, nullptr);
    assert_true(g_file_get_contents(path, &text, nullptr, nullptr));
    if (!g_regex_match(regex, text, 0, &match)) {
        fail_msg("%s has no match for %s", path, pattern);
    }
    return g_match_info_fetch(match, 1);
}

/* Compare after removing @ignored_characters from @actual. */
static void assert_text_equal(const char *subject, const char *actual,
                              const char *ignored_characters,
                              const char *expected)
{
    g_auto(GStrv) parts = g_strsplit_set(actual, ignored_characters, -1);
    g_autofree char *joined = g_strjoinv("", parts);

    if (!g_str_equal(joined, expected)) {
        fail_msg("%s: found '%s', but the table has '%s'", subject, joined,
                 expected);
    }
}

static bool is_vic_parameter(const HaliteParamSpec *spec)
{
    return g_str_has_prefix(spec->name, "vic");
}

static char *format_default(const HaliteParamSpec *spec, const char *true_text,
                            const char *false_text)
{
    switch (spec->type) {
    case HALITE_PARAM_BOOL:
        return g_strdup(spec->default_value ? true_text : false_text);
    case HALITE_PARAM_ENUM:
        return g_strdup(spec->choices[spec->default_value]);
    case HALITE_PARAM_FLAGS:
    case HALITE_PARAM_PATH:
        return g_strdup("none");
    default:
        return halite_param_format_number(spec, spec->default_value);
    }
}

/* QEMU's build checks the types of the members: see HALITE_DEFINE_PROP. */
static void test_schema_has_the_same_members(void **state)
{
    g_autofree char *data =
        search_file(SCHEMA_PATH, "'HaliteParameters',\\s*'data': {([^}]*)}");
    g_autoptr(GRegex) type_regex = g_regex_new(": '\\w+'", 0, 0, nullptr);
    g_autofree char *names =
        g_regex_replace_literal(type_regex, data, -1, 0, "", 0, nullptr);
    g_autoptr(GString) expected = g_string_new(nullptr);

    for (const HaliteParamSpec *spec = halite_params; spec->name; spec++) {
        if (!is_vic_parameter(spec)) {
            g_string_append_printf(expected, "*%s", spec->name);
        }
    }
    assert_text_equal(SCHEMA_PATH, names, "', \n", expected->str);
}

static void check_enum_values(const char *path, const char *qapi_type,
                              const char *parameter_name)
{
    g_autofree char *values =
        search_file(path, "'enum': '%s',\\s*'data': \\[([^]]*)]", qapi_type);
    g_autofree char *expected =
        g_strjoinv(",", (char **)halite_param_get(parameter_name)->choices);

    assert_text_equal(qapi_type, values, "' \n", expected);
}

static void test_schema_has_the_same_enum_values(void **state)
{
    check_enum_values(SCHEMA_PATH, "HaliteCodec", "halite-codec");
    check_enum_values("vic/qemu/vic.json", "VicPolicy", "vic-policy");
}

static void test_schema_documents_the_same_defaults(void **state)
{
    for (const HaliteParamSpec *spec = halite_params; spec->name; spec++) {
        if (!is_vic_parameter(spec)) {
            g_autofree char *expected = format_default(spec, "true", "false");
            g_autofree char *documented = search_file(
                SCHEMA_PATH,
                "^# @%s:(?s:.*?)(?:Defaults[\\s#]+to|default,)[\\s#]+([\\w']+)",
                spec->name);

            assert_text_equal(spec->name, documented, "'", expected);
        }
    }
}

static void test_manuals_document_the_same_defaults(void **state)
{
    for (const HaliteParamSpec *spec = halite_params; spec->name; spec++) {
        const char *path = is_vic_parameter(spec) ? "docs/vic.md"
                           : g_str_has_prefix(spec->name, "mig-")
                               ? "docs/mig.md"
                               : "docs/qmp.md";
        g_autofree char *expected = format_default(spec, "on", "off");
        g_autofree char *documented =
            search_file(path, "^\\| `%s` \\| ([^|]*) \\|", spec->name);

        assert_text_equal(spec->name, documented, "`,", expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_schema_has_the_same_members),
        cmocka_unit_test(test_schema_has_the_same_enum_values),
        cmocka_unit_test(test_schema_documents_the_same_defaults),
        cmocka_unit_test(test_manuals_document_the_same_defaults),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
