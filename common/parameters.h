/*
 * Look up a parameter in common/parameter-table.h, and validate a value for it
 *
 * These functions may be called from any thread.  They report an invalid value
 * as G_OPTION_ERROR_BAD_VALUE, and link with GLib only.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef COMMON_PARAMETERS_H
#define COMMON_PARAMETERS_H

#include <glib.h>
#include <stdbool.h>

#include "common/parameter-table.h"

typedef enum HaliteParamType {
    HALITE_PARAM_BOOL,
    HALITE_PARAM_UINT8,
    HALITE_PARAM_UINT32,
    HALITE_PARAM_SIZE,  /* in bytes */
    HALITE_PARAM_ENUM,  /* one of @choices; stored as its index */
    HALITE_PARAM_FLAGS, /* a comma-separated list of @choices */
    HALITE_PARAM_PATH,  /* the domain XML accepts only an absolute path */
} HaliteParamType;

/* Where a number is validated */
typedef enum HaliteParamContext {
    HALITE_PARAM_AT_SET,  /* QMP, HMP, -global, -device and qom-set */
    HALITE_PARAM_AT_SAVE, /* the start of a save */
    HALITE_PARAM_IN_XML,  /* a libvirt domain's <metadata> */
} HaliteParamContext;

typedef struct HaliteParamRange {
    uint64_t min, max; /* inclusive */
    bool allows_zero;  /* 0 selects an automatic value, although below @min */
} HaliteParamRange;

typedef struct HaliteParamSpec {
    const char *name;
    HaliteParamType type;
    uint64_t default_value; /* FLAGS and PATH default to the empty string */
    const char *description;

    HaliteParamRange range;     /* of UINT8, UINT32 and SIZE */
    const char *const *choices; /* of ENUM and FLAGS; NULL-terminated */
    const uint8_t *max_levels;  /* of halite-codec, for each of @choices */

    /* QEMU stores any value of @type, and applies @range when a save starts. */
    bool checked_at_save;

    /* The domain XML has no attribute for this parameter. */
    bool no_xml_attribute;
    /* If not 0, replaces @range.max in the domain XML. */
    uint64_t xml_max;
} HaliteParamSpec;

/* All rows of the table, followed by one whose name is NULL */
extern const HaliteParamSpec halite_params[];

/* Return the parameter @name, which must exist. */
const HaliteParamSpec *halite_param_get(const char *name);

HaliteParamRange halite_param_get_range(const HaliteParamSpec *spec,
                                        HaliteParamContext context);
bool halite_param_is_in_range(const HaliteParamSpec *spec,
                              HaliteParamContext context, uint64_t value);

/* Format @value in decimal; a size in MiB or GiB if it is a multiple. */
char *halite_param_format_number(const HaliteParamSpec *spec, uint64_t value);

/*
 * Set @error to "Invalid value 'RECEIVED': parameter 'NAME' must be EXPECTED".
 * @received is NULL if the value is not available as text.
 */
void halite_param_set_error(const HaliteParamSpec *spec,
                            HaliteParamContext context, const char *received,
                            GError **error);

[[nodiscard]] bool halite_param_check_number(const HaliteParamSpec *spec,
                                             HaliteParamContext context,
                                             uint64_t value, GError **error);

/* Return the index of @text in @spec->choices, or -1 with @error set. */
[[nodiscard]] int halite_param_parse_enum(const HaliteParamSpec *spec,
                                          const char *text, GError **error);

/*
 * Return a bit mask of the @spec->choices that @text lists, or -1 with @error
 * set.  Letter case and whitespace are ignored.  NULL is an empty list.
 */
[[nodiscard]] int halite_param_parse_flags(const HaliteParamSpec *spec,
                                           const char *text, GError **error);

/*
 * Check the compression @level for @codec_id, a HaliteCodecId.  The message
 * does not name the option that set @level: the caller adds it as a prefix.
 */
[[nodiscard]] bool halite_param_check_codec_level(unsigned codec_id,
                                                  int64_t level,
                                                  GError **error);

#endif
