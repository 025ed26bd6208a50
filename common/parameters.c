/*
 * Look up a parameter in common/parameter-table.h, and validate a value for it
 *
 * QEMU compiles this file as gnu11: see common/qemu/meson.build.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "common/parameters.h"

#include <inttypes.h>

#define DEFINE_SPEC(name_, field_, type_, default_, ...) \
    { .name = name_,                                     \
      .type = HALITE_PARAM_##type_,                      \
      .default_value = default_,                         \
      __VA_ARGS__ },

/* clang-format off */
const HaliteParamSpec halite_params[] = {
    HALITE_MIGRATION_PARAMS(DEFINE_SPEC)
    HALITE_VIC_PARAMS(DEFINE_SPEC)
    { 0 },
};
/* clang-format on */

const HaliteParamSpec *halite_param_get(const char *name)
{
    for (const HaliteParamSpec *spec = halite_params; spec->name; spec++) {
        if (g_str_equal(spec->name, name)) {
            return spec;
        }
    }
    g_error("parameter '%s' is not in common/parameter-table.h", name);
}

static uint64_t get_type_max(HaliteParamType type)
{
    return type == HALITE_PARAM_UINT8    ? UINT8_MAX
           : type == HALITE_PARAM_UINT32 ? UINT32_MAX
                                         : UINT64_MAX;
}

HaliteParamRange halite_param_get_range(const HaliteParamSpec *spec,
                                        HaliteParamContext context)
{
    HaliteParamRange range = spec->range;

    if (context == HALITE_PARAM_AT_SET && spec->checked_at_save) {
        range = (HaliteParamRange){ .max = get_type_max(spec->type) };
    } else if (context == HALITE_PARAM_IN_XML && spec->xml_max) {
        range.max = spec->xml_max;
    }
    return range;
}

bool halite_param_is_in_range(const HaliteParamSpec *spec,
                              HaliteParamContext context, uint64_t value)
{
    HaliteParamRange range = halite_param_get_range(spec, context);

    return (value >= range.min && value <= range.max) ||
           (!value && range.allows_zero);
}

char *halite_param_format_number(const HaliteParamSpec *spec, uint64_t value)
{
    if (spec->type != HALITE_PARAM_SIZE || !value || value % (1 << 20)) {
        return g_strdup_printf("%" PRIu64, value);
    }
    return value % (1 << 30) ? g_strdup_printf("%" PRIu64 " MiB", value >> 20)
                             : g_strdup_printf("%" PRIu64 " GiB", value >> 30);
}

/* Append "'a', 'b' or 'c'". */
static void append_choices(GString *text, const char *const *choices)
{
    for (size_t i = 0; choices[i]; i++) {
        const char *separator = !i ? "" : choices[i + 1] ? ", " : " or ";

        g_string_append_printf(text, "%s'%s'", separator, choices[i]);
    }
}

static void append_range(GString *text, const HaliteParamSpec *spec,
                         HaliteParamContext context)
{
    HaliteParamRange range = halite_param_get_range(spec, context);
    g_autofree char *min = halite_param_format_number(spec, range.min);
    g_autofree char *max = halite_param_format_number(spec, range.max);

    g_string_append(text, range.allows_zero ? "0, or " : "");
    if (spec->type != HALITE_PARAM_SIZE) {
        g_string_append_printf(text, "an integer from %s to %s", min, max);
    } else if (range.max != UINT64_MAX) {
        g_string_append_printf(text, "a size from %s to %s", min, max);
    } else if (range.min) {
        g_string_append_printf(text, "at least %s", min);
    } else {
        g_string_append(text, "a size");
    }
}

void halite_param_set_error(const HaliteParamSpec *spec,
                            HaliteParamContext context, const char *received,
                            GError **error)
{
    g_autoptr(GString) expected = g_string_new(NULL);
    g_autofree char *prefix = NULL;

    switch (spec->type) {
    case HALITE_PARAM_BOOL:
        g_string_append(expected, "'on' or 'off'");
        break;
    case HALITE_PARAM_UINT8:
    case HALITE_PARAM_UINT32:
    case HALITE_PARAM_SIZE:
        append_range(expected, spec, context);
        break;
    case HALITE_PARAM_FLAGS:
        g_string_append(expected, "a comma-separated list of ");
        append_choices(expected, spec->choices);
        break;
    case HALITE_PARAM_ENUM:
        append_choices(expected, spec->choices);
        break;
    case HALITE_PARAM_PATH:
        g_string_append(expected, "a path");
        break;
    }
    prefix = received ? g_strdup_printf("Invalid value '%s'", received) : NULL;
    g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                "%s: parameter '%s' must be %s", prefix ?: "Invalid value",
                spec->name, expected->str);
}

bool halite_param_check_number(const HaliteParamSpec *spec,
                               HaliteParamContext context, uint64_t value,
                               GError **error)
{
    g_autofree char *received = NULL;

    if (halite_param_is_in_range(spec, context, value)) {
        return true;
    }
    received = halite_param_format_number(spec, value);
    halite_param_set_error(spec, context, received, error);
    return false;
}

int halite_param_parse_enum(const HaliteParamSpec *spec, const char *text,
                            GError **error)
{
    for (int i = 0; spec->choices[i]; i++) {
        if (g_str_equal(spec->choices[i], text)) {
            return i;
        }
    }
    halite_param_set_error(spec, HALITE_PARAM_AT_SET, text, error);
    return -1;
}

int halite_param_parse_flags(const HaliteParamSpec *spec, const char *text,
                             GError **error)
{
    g_autofree char *lowercase = g_ascii_strdown(text ?: "", -1);
    g_auto(GStrv) names = g_strsplit_set(lowercase, ", \t\r\n", -1);
    int mask = 0;

    for (char **name = names; *name; name++) {
        if (**name) {
            int index = halite_param_parse_enum(spec, *name, error);

            if (index < 0) {
                return -1;
            }
            mask |= 1 << index;
        }
    }
    return mask;
}

bool halite_param_check_codec_level(unsigned codec_id, int64_t level,
                                    GError **error)
{
    const HaliteParamSpec *codec = halite_param_get("halite-codec");
    int min_level = halite_param_get("halite-level")->range.min;

    g_assert(codec_id < g_strv_length((char **)codec->choices));
    if (level < min_level || level > codec->max_levels[codec_id]) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                    "%s has levels %d to %d, not %" PRId64,
                    codec->choices[codec_id], min_level,
                    codec->max_levels[codec_id], level);
        return false;
    }
    return true;
}
