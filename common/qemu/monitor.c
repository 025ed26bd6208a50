/*
 * QMP and HMP access to Halite's and MiG's migration parameters
 *
 * Each parameter is read and written as a property of the migration object.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "common/qemu/parameters.h"
#include "qapi/qapi-commands-migration.h"
#include "qapi/qapi-visit-migration.h"
#include "qapi/qobject-input-visitor.h"
#include "qapi/qobject-output-visitor.h"
#include "qobject/qdict.h"
#include "qobject/qnum.h"
#include "qom/qom-qobject.h"

#define DEFINE_NAME(name, ...) name,

static const char *const parameter_names[] = {
    HALITE_MIGRATION_PARAMS(DEFINE_NAME) NULL,
};

#define FOREACH_PROPERTY(name) \
    for (const char *const *name = parameter_names; *(name); (name)++)

static Object *get_migration_object(void)
{
    return OBJECT(migrate_get_current());
}

void halite_parameters_clear(HaliteParameters *parameters)
{
    qapi_free_HaliteParameters(g_memdup2(parameters, sizeof(*parameters)));
    *parameters = (HaliteParameters){ 0 };
}

void halite_parameters_get(HaliteParameters *parameters)
{
    g_autoptr(QDict) values = qdict_new();
    Visitor *visitor;

    FOREACH_PROPERTY(name) {
        qdict_put_obj(values, *name,
                      object_property_get_qobject(get_migration_object(), *name,
                                                  &error_abort));
    }
    halite_parameters_clear(parameters);
    visitor = qobject_input_visitor_new(QOBJECT(values));
    visit_start_struct(visitor, NULL, NULL, 0, &error_abort);
    visit_type_HaliteParameters_members(visitor, parameters, &error_abort);
    visit_end_struct(visitor, NULL);
    visit_free(visitor);
}

/* Return the members of @parameters that are present, by name. */
static QDict *convert_to_qdict(const HaliteParameters *parameters)
{
    HaliteParameters *source = (HaliteParameters *)parameters; /* only read */
    QObject *values = NULL;
    Visitor *visitor = qobject_output_visitor_new(&values);

    visit_type_HaliteParameters(visitor, NULL, &source, &error_abort);
    visit_complete(visitor, &values);
    visit_free(visitor);
    return qobject_to(QDict, values);
}

static bool check_value(const HaliteParamSpec *spec, QDict *values,
                        GError **error)
{
    switch (spec->type) {
    case HALITE_PARAM_UINT8:
    case HALITE_PARAM_UINT32:
    case HALITE_PARAM_SIZE:
        return halite_param_check_number(
            spec, HALITE_PARAM_AT_SET,
            qnum_get_uint(qobject_to(QNum, qdict_get(values, spec->name))),
            error);
    case HALITE_PARAM_FLAGS:
        return halite_param_parse_flags(spec, qdict_get_str(values, spec->name),
                                        error) >= 0;
    default:
        return true; /* QAPI's type check is sufficient */
    }
}

bool halite_parameters_check(const HaliteParameters *parameters, Error **errp)
{
    g_autoptr(QDict) values = convert_to_qdict(parameters);
    GError *cause = NULL;

    FOREACH_PROPERTY(name) {
        if (qdict_haskey(values, *name) &&
            !check_value(halite_param_get(*name), values, &cause)) {
            return halite_propagate_gerror(errp, cause);
        }
    }
    return true;
}

void halite_parameters_set(HaliteParameters *parameters)
{
    g_autoptr(QDict) values = convert_to_qdict(parameters);

    FOREACH_PROPERTY(name) {
        QObject *value = qdict_get(values, *name);

        if (value) {
            object_property_set_qobject(get_migration_object(), *name, value,
                                        &error_abort);
        }
    }
}

bool halite_parameters_check_for_save(Error **errp)
{
    const MigrationParameters *current = &migrate_get_current()->parameters;
    GError *cause = NULL;

    if (!halite_param_check_codec_level(current->halite_codec,
                                        current->halite_level, &cause)) {
        g_prefix_error(&cause, "Parameter 'halite-level': ");
        return halite_propagate_gerror(errp, cause);
    }
    FOREACH_PROPERTY(name) {
        const HaliteParamSpec *spec = halite_param_get(*name);

        if (spec->checked_at_save &&
            !halite_param_check_number(
                spec, HALITE_PARAM_AT_SAVE,
                object_property_get_uint(get_migration_object(), *name,
                                         &error_abort),
                &cause)) {
            return halite_propagate_gerror(errp, cause);
        }
    }
    return true;
}

bool halite_parameter_hmp_set(const char *name, const char *value, Error **errp)
{
    g_autoptr(MigrationParameters) parameters = NULL;
    g_autoptr(QDict) arguments = NULL;
    GError *cause = NULL;
    Visitor *visitor;

    if (!g_strv_contains(parameter_names, name)) {
        return false;
    }
    arguments = qdict_new();
    qdict_put_str(arguments, name, value);
    visitor = qobject_input_visitor_new_keyval(QOBJECT(arguments));
    if (visit_type_MigrationParameters(visitor, NULL, &parameters, NULL)) {
        qmp_migrate_set_parameters(parameters, errp);
    } else {
        halite_param_set_error(halite_param_get(name), HALITE_PARAM_AT_SET,
                               value, &cause);
        halite_propagate_gerror(errp, cause);
    }
    visit_free(visitor);
    return true;
}

void halite_parameters_print(Monitor *mon)
{
    FOREACH_PROPERTY(name) {
        g_autofree char *value = object_property_print(
            get_migration_object(), *name, false, &error_abort);

        monitor_printf(mon, "%s: %s\n", *name, value);
    }
}

void halite_parameters_complete(ReadLineState *state, const char *prefix)
{
    FOREACH_PROPERTY(name) {
        readline_add_completion_of(state, prefix, *name);
    }
}
