/*
 * halite enable: add Halite's settings and emulator to a domain's definition
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <unistd.h>

#include "cli/backends.h"
#include "cli/commands.h"
#include "cli/domain-edit.h"
#include "cli/domain.h"
#include "virt/edit.h"
#include "virt/paths.h"
#include "virt/settings.h"

bool cli_run_enable(const CliOptions *options, GError **error)
{
    g_autofree char *emulator = virt_get_emulator_path();
    g_autoptr(GKeyFile) settings = nullptr;
    g_auto(CliDomainEdit) edit = { 0 };
    virConnect *connection;

    if (!cli_domain_edit_begin(&edit, options, error)) {
        return false;
    }
    connection = virDomainGetConnect(edit.domain);
    virt_edit_enable(edit.root, edit.feature_mask, emulator, edit.changes);
    settings = virt_settings_parse(virt_settings_find(edit.root), error);
    if (!settings ||
        !cli_probe_emulator(connection, emulator, edit.root, error) ||
        (cli_connection_is_local(connection) &&
         !cli_check_backends(emulator, edit.root, error)) ||
        !cli_domain_edit_commit(&edit, CLI_ERROR_CANNOT_RUN, error)) {
        return false;
    }
    if (edit.feature_mask & 1u << VIRT_VIC &&
        !virt_xml_find(edit.root, "devices/controller[@type='scsi' and "
                                  "starts-with(@model, 'virtio')]")) {
        g_ptr_array_add(edit.notes,
                        (char *)"vic has no effect until the "
                                "domain has a virtio-scsi controller.");
    }
    if (cli_connection_is_local(connection) && access(VIRT_HOOK, X_OK)) {
        g_ptr_array_add(
            edit.notes,
            (char *)"The hook is not installed, so the "
                    "settings will not reach QEMU: see 'halite doctor'.");
    }
    cli_domain_edit_print_report(&edit, options, nullptr);
    return true;
}
