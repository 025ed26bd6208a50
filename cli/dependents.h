/*
 * Find or convert the definitions, saves and snapshots that depend on Halite
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_DEPENDENTS_H
#define CLI_DEPENDENTS_H

#include <json-glib/json-glib.h>
#include <libvirt/libvirt.h>
#include <stdbool.h>

#include "cli/options.h"

/*
 * Append to @dependents an object for each part of @domain that would stop
 * working without Halite: its definition, running guest, managed save and
 * snapshots.  With --convert, convert the last two in place instead.
 */
[[nodiscard]] bool cli_find_dependents(const CliOptions *options,
                                       virDomain *domain, JsonArray *dependents,
                                       GError **error);
void cli_print_dependents(JsonArray *dependents);

#endif
