/*
 * halite disable: remove Halite's features from a domain's definition
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/commands.h"
#include "cli/dependents.h"
#include "cli/domain-edit.h"
#include "virt/edit.h"

bool cli_run_disable(const CliOptions *options, GError **error)
{
    g_autoptr(JsonArray) dependents = nullptr;
    g_auto(CliDomainEdit) edit = { 0 };

    if (!cli_domain_edit_begin(&edit, options, error)) {
        return false;
    }
    virt_edit_disable(edit.root, edit.feature_mask, edit.changes);
    if (!cli_domain_edit_commit(
            &edit, "the original QEMU cannot run this domain", error)) {
        return false;
    }
    if (options->convert || !virt_edit_needs_halite(edit.root)) {
        dependents = json_array_new();
        if (!cli_find_dependents(options, edit.domain, dependents, error)) {
            return false;
        }
    }
    cli_domain_edit_print_report(&edit, options, dependents);
    return true;
}
