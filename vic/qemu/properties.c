/*
 * Interrupt coalescing for virtio-scsi: QOM properties, settable at run time
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/properties.h"
#include "qapi/visitor.h"
#include "vic/adaptive.h"
#include "vic/paper.h"
#include "vic/qemu/device.h"
#include "vic/qemu/trace.h"

typedef struct VicProperty {
    const char *name;
    size_t offset; /* of the field in VicDevice */
} VicProperty;

/* The C type of the field for each HaliteParamType that vIC uses */
#define FIELD_TYPE_BOOL bool
#define FIELD_TYPE_ENUM VicPolicy
#define FIELD_TYPE_UINT32 uint32_t

#define DEFINE_VIC_PROPERTY(name, field, type, ...) \
    { name,                                         \
      offsetof(VicDevice, field) +                  \
          type_check(FIELD_TYPE_##type, typeof_field(VicDevice, field)) },

static const VicProperty properties[] = { HALITE_VIC_PARAMS(
    DEFINE_VIC_PROPERTY) };

static const VicPolicyOps *const policy_ops[VIC_POLICY__MAX] = {
    [VIC_POLICY_ADAPTIVE] = &vic_adaptive_ops,
    [VIC_POLICY_PAPER] = &vic_paper_ops,
};

static void *get_field(Object *obj, const VicProperty *property)
{
    return G_STRUCT_MEMBER_P(&VIRTIO_SCSI(obj)->vic, property->offset);
}

/* Context: BQL held */
static void apply_change(Object *obj, const VicProperty *property,
                         uint32_t value)
{
    VirtIOSCSI *s = VIRTIO_SCSI(obj);

    trace_halite_vic_set_property(s, property->name, value);
    s->vic.config.policy = policy_ops[s->vic.policy];
    vic_restart(s);
}

static void get_bool(Object *obj, Visitor *v, const char *name, void *opaque,
                     Error **errp)
{
    visit_type_bool(v, name, get_field(obj, opaque), errp);
}

static void set_bool(Object *obj, Visitor *v, const char *name, void *opaque,
                     Error **errp)
{
    bool value;

    if (visit_type_bool(v, name, &value, errp)) {
        *(bool *)get_field(obj, opaque) = value;
        apply_change(obj, opaque, value);
    }
}

static void get_uint32(Object *obj, Visitor *v, const char *name, void *opaque,
                       Error **errp)
{
    visit_type_uint32(v, name, get_field(obj, opaque), errp);
}

static void set_uint32(Object *obj, Visitor *v, const char *name, void *opaque,
                       Error **errp)
{
    const VicProperty *property = opaque;
    uint64_t value;

    if (halite_param_visit_number(halite_param_get(property->name), v, name,
                                  &value, errp)) {
        *(uint32_t *)get_field(obj, property) = value;
        apply_change(obj, property, value);
    }
}

static void get_policy(Object *obj, Visitor *v, const char *name, void *opaque,
                       Error **errp)
{
    int policy = *(VicPolicy *)get_field(obj, opaque);

    visit_type_enum(v, name, &policy, &VicPolicy_lookup, errp);
}

static void set_policy(Object *obj, Visitor *v, const char *name, void *opaque,
                       Error **errp)
{
    const VicProperty *property = opaque;
    int policy = halite_param_visit_enum(halite_param_get(property->name), v,
                                         name, errp);

    if (policy >= 0) {
        *(VicPolicy *)get_field(obj, property) = policy;
        apply_change(obj, property, policy);
    }
}

static void add_property(ObjectClass *klass, const VicProperty *property)
{
    const HaliteParamSpec *spec = halite_param_get(property->name);
    void *opaque = (void *)property;
    ObjectProperty *prop;

    switch (spec->type) {
    case HALITE_PARAM_BOOL:
        prop = object_class_property_add(klass, spec->name, "bool", get_bool,
                                         set_bool, NULL, opaque);
        object_property_set_default_bool(prop, spec->default_value);
        break;
    case HALITE_PARAM_UINT32:
        prop = object_class_property_add(klass, spec->name, "uint32",
                                         get_uint32, set_uint32, NULL, opaque);
        object_property_set_default_uint(prop, spec->default_value);
        break;
    case HALITE_PARAM_ENUM:
        prop = object_class_property_add(klass, spec->name, "string",
                                         get_policy, set_policy, NULL, opaque);
        object_property_set_default_str(prop,
                                        spec->choices[spec->default_value]);
        break;
    default:
        g_assert_not_reached();
    }
    object_class_property_set_description(klass, spec->name, spec->description);
}

void vic_class_init(ObjectClass *klass)
{
    for (size_t i = 0; i < ARRAY_SIZE(properties); i++) {
        add_property(klass, &properties[i]);
    }
}
