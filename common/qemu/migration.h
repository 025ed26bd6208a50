/*
 * Error and capability helpers for QEMU's migration, shared by Halite and MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef COMMON_QEMU_MIGRATION_H
#define COMMON_QEMU_MIGRATION_H

#include "migration/migration.h"
#include "qapi/error.h"

/* Convert @cause to an Error in @errp, free it, and return false. */
static inline bool halite_propagate_gerror(Error **errp, GError *cause)
{
    error_setg(errp, "%s", cause->message);
    g_error_free(cause);
    return false;
}

/* Free @err, and return its message as a new string. */
static inline char *halite_take_error_message(Error *err)
{
    char *message = g_strdup(error_get_pretty(err));

    error_free(err);
    return message;
}

/* Move @err to the current migration, and return -EINVAL. */
static inline int halite_migration_fail(Error *err)
{
    migrate_error_propagate(migrate_get_current(), err);
    return -EINVAL;
}

/*
 * Return the name of the first capability in @list that is enabled in @caps, or
 * NULL.  @list ends with MIGRATION_CAPABILITY__MAX.
 */
static inline const char *
halite_find_enabled_capability(const MigrationCapability *list,
                               const bool *caps)
{
    for (; *list != MIGRATION_CAPABILITY__MAX; list++) {
        if (caps[*list]) {
            return MigrationCapability_str(*list);
        }
    }
    return NULL;
}

#endif
