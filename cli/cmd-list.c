/*
 * halite list: print what depends on Halite, for all domains
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/commands.h"
#include "cli/dependents.h"
#include "cli/domain.h"
#include "cli/print.h"

bool cli_run_list(const CliOptions *options, GError **error)
{
    g_autoptr(virConnect) connection = cli_connect(options, error);
    g_autoptr(GPtrArray) domains =
        connection ? cli_list_domains(connection, error) : nullptr;
    g_autoptr(JsonObject) report = json_object_new();
    JsonArray *dependents = json_array_new();

    json_object_set_array_member(report, "needs", dependents);
    if (!domains) {
        return false;
    }
    for (unsigned i = 0; i < domains->len; i++) {
        if (!cli_find_dependents(options, domains->pdata[i], dependents,
                                 error)) {
            return false;
        }
    }
    if (options->json) {
        cli_print_report(options, report);
    } else {
        cli_print_dependents(dependents);
    }
    return true;
}
