/*
 * QOM properties that validate their values against the parameter table
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef COMMON_QEMU_PROPERTIES_H
#define COMMON_QEMU_PROPERTIES_H

#include "common/parameters.h"
#include "hw/core/qdev-properties.h"

/* For setters: read a UINT8, UINT32 or SIZE from @v, and validate it. */
[[nodiscard]] bool halite_param_visit_number(const HaliteParamSpec *spec,
                                             Visitor *v, const char *name,
                                             uint64_t *value, Error **errp);

/* For setters: read an ENUM from @v.  Return its index, or -1. */
[[nodiscard]] int halite_param_visit_enum(const HaliteParamSpec *spec,
                                          Visitor *v, const char *name,
                                          Error **errp);

extern const PropertyInfo halite_uint8_property;
extern const PropertyInfo halite_uint32_property;
extern const PropertyInfo halite_size_property;
extern const PropertyInfo halite_flags_property;

/* Each ENUM of the migration object has one, named after its field. */
extern const PropertyInfo halite_codec_property;

/*
 * One macro for each HaliteParamType.  DEFINE_PROP() fails to compile if the
 * type differs from that of the QAPI member.
 */
#define HALITE_PROP_BOOL(name, field, default_value) \
    DEFINE_PROP_BOOL(name, MigrationState, parameters.field, default_value)
#define HALITE_PROP_UINT8(name, field, default_value)            \
    DEFINE_PROP_UNSIGNED(name, MigrationState, parameters.field, \
                         default_value, halite_uint8_property, uint8_t)
#define HALITE_PROP_UINT32(name, field, default_value)           \
    DEFINE_PROP_UNSIGNED(name, MigrationState, parameters.field, \
                         default_value, halite_uint32_property, uint32_t)
#define HALITE_PROP_SIZE(name, field, default_value)             \
    DEFINE_PROP_UNSIGNED(name, MigrationState, parameters.field, \
                         default_value, halite_size_property, uint64_t)
#define HALITE_PROP_ENUM(name, field, default_value)                          \
    DEFINE_PROP_SIGNED(name, MigrationState, parameters.field, default_value, \
                       field##_property,                                      \
                       typeof_field(HaliteParameters, field))
#define HALITE_PROP_FLAGS(name, field, default_value)                          \
    DEFINE_PROP(name, MigrationState, parameters.field, halite_flags_property, \
                char *)
#define HALITE_PROP_PATH(name, field, default_value) \
    DEFINE_PROP_STRING(name, MigrationState, parameters.field)

/* Expand a row of HALITE_MIGRATION_PARAMS to an element of a Property array. */
#define HALITE_DEFINE_PROP(name, field, type, default_value, ...) \
    HALITE_PROP_##type(name, field, default_value),

#endif
