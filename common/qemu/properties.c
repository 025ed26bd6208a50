/*
 * QOM properties that validate their values against the parameter table
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "common/qemu/properties.h"
#include "hw/core/qdev-prop-internal.h"
#include "qapi/visitor.h"

bool halite_param_visit_number(const HaliteParamSpec *spec, Visitor *v,
                               const char *name, uint64_t *value, Error **errp)
{
    g_autofree char *received = NULL;
    GError *cause = NULL;
    int64_t integer;

    if (spec->type == HALITE_PARAM_SIZE) {
        if (visit_type_size(v, name, value, NULL)) {
            return halite_param_check_number(spec, HALITE_PARAM_AT_SET, *value,
                                             &cause) ||
                   halite_propagate_gerror(errp, cause);
        }
    } else if (visit_type_int64(v, name, &integer, NULL)) {
        *value = integer;
        if (integer >= 0 &&
            halite_param_is_in_range(spec, HALITE_PARAM_AT_SET, *value)) {
            return true;
        }
        received = g_strdup_printf("%" PRId64, integer);
    }
    /* A failed visit consumes the value, so a malformed one is not quoted. */
    halite_param_set_error(spec, HALITE_PARAM_AT_SET, received, &cause);
    return halite_propagate_gerror(errp, cause);
}

/* The error of visit_type_enum() would not list the valid values. */
int halite_param_visit_enum(const HaliteParamSpec *spec, Visitor *v,
                            const char *name, Error **errp)
{
    g_autofree char *text = NULL;
    GError *cause = NULL;
    int index;

    if (!visit_type_str(v, name, &text, errp)) {
        return -1;
    }
    index = halite_param_parse_enum(spec, text, &cause);
    if (index < 0) {
        halite_propagate_gerror(errp, cause);
    }
    return index;
}

static void get_number(Object *obj, Visitor *v, const char *name, void *opaque,
                       Error **errp)
{
    const Property *prop = opaque;
    void *field = object_field_prop_ptr(obj, prop);

    if (prop->info == &halite_uint8_property) {
        visit_type_uint8(v, name, field, errp);
    } else if (prop->info == &halite_uint32_property) {
        visit_type_uint32(v, name, field, errp);
    } else {
        visit_type_size(v, name, field, errp);
    }
}

static void set_number(Object *obj, Visitor *v, const char *name, void *opaque,
                       Error **errp)
{
    const Property *prop = opaque;
    void *field = object_field_prop_ptr(obj, prop);
    uint64_t value;

    if (!halite_param_visit_number(halite_param_get(prop->name), v, name,
                                   &value, errp)) {
        return;
    }
    if (prop->info == &halite_uint8_property) {
        *(uint8_t *)field = value;
    } else if (prop->info == &halite_uint32_property) {
        *(uint32_t *)field = value;
    } else {
        *(uint64_t *)field = value;
    }
}

#define NUMBER_PROPERTY_INFO(type_name)                            \
    {                                                              \
        .type = type_name,                                         \
        .get = get_number,                                         \
        .set = set_number,                                         \
        .set_default_value = qdev_propinfo_set_default_value_uint, \
    }

const PropertyInfo halite_uint8_property = NUMBER_PROPERTY_INFO("uint8");
const PropertyInfo halite_uint32_property = NUMBER_PROPERTY_INFO("uint32");
const PropertyInfo halite_size_property = NUMBER_PROPERTY_INFO("size");

static void set_enum(Object *obj, Visitor *v, const char *name, void *opaque,
                     Error **errp)
{
    const Property *prop = opaque;
    int index =
        halite_param_visit_enum(halite_param_get(prop->name), v, name, errp);

    if (index >= 0) {
        *(int *)object_field_prop_ptr(obj, prop) = index;
    }
}

const PropertyInfo halite_codec_property = {
    .type = "HaliteCodec",
    .description = "Halite image codec (auto/zstd/lz4/zlib)",
    .enum_table = &HaliteCodec_lookup,
    .get = qdev_propinfo_get_enum,
    .set = set_enum,
    .set_default_value = qdev_propinfo_set_default_value_enum,
};

static void get_flags(Object *obj, Visitor *v, const char *name, void *opaque,
                      Error **errp)
{
    qdev_prop_string.get(obj, v, name, opaque, errp);
}

static void set_flags(Object *obj, Visitor *v, const char *name, void *opaque,
                      Error **errp)
{
    const Property *prop = opaque;
    char **field = object_field_prop_ptr(obj, prop);
    g_autofree char *text = NULL;
    GError *cause = NULL;

    if (!visit_type_str(v, name, &text, errp)) {
        return;
    }
    if (halite_param_parse_flags(halite_param_get(prop->name), text, &cause) <
        0) {
        halite_propagate_gerror(errp, cause);
        return;
    }
    g_free(*field);
    *field = g_steal_pointer(&text);
}

static void release_flags(Object *obj, const char *name, void *opaque)
{
    qdev_prop_string.release(obj, name, opaque);
}

const PropertyInfo halite_flags_property = {
    .type = "str",
    .get = get_flags,
    .set = set_flags,
    .release = release_flags,
};
