/*
 * Halite's and MiG's migration capabilities and parameters
 *
 * All functions require the BQL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef COMMON_QEMU_PARAMETERS_H
#define COMMON_QEMU_PARAMETERS_H

#include "common/qemu/properties.h"
#include "monitor/monitor.h"
#include "qapi/qapi-types-migration.h"

/* The elements that we add to migration_properties[] */
#define HALITE_MIGRATION_PROPERTIES                             \
    HALITE_MIGRATION_PARAMS(HALITE_DEFINE_PROP)                 \
    DEFINE_PROP_MIG_CAP("halite", MIGRATION_CAPABILITY_HALITE), \
        DEFINE_PROP_MIG_CAP("mig", MIGRATION_CAPABILITY_MIG)

/* Free the strings of @parameters. */
void halite_parameters_clear(HaliteParameters *parameters);

/* Replace all members of @parameters by those of the migration object. */
void halite_parameters_get(HaliteParameters *parameters);

/* Validate the members of @parameters that are present. */
[[nodiscard]] bool halite_parameters_check(const HaliteParameters *parameters,
                                           Error **errp);

/* Apply those members.  They must have passed halite_parameters_check(). */
void halite_parameters_set(HaliteParameters *parameters);

/* Validate the current values of the parameters with @checked_at_save. */
[[nodiscard]] bool halite_parameters_check_for_save(Error **errp);

/* HMP "migrate_set_parameter".  Return false if @name is not one of ours. */
bool halite_parameter_hmp_set(const char *name, const char *value,
                              Error **errp);

/* HMP "info migrate_parameters" and command line completion */
void halite_parameters_print(Monitor *mon);
void halite_parameters_complete(ReadLineState *state, const char *prefix);

#endif
