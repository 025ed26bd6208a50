/*
 * halite doctor: run the checks, and print their findings
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/doctor-domains.h"
#include "cli/doctor-host.h"
#include "cli/domain.h"
#include "cli/print.h"
#include "virt/paths.h"

static void print_finding(JsonArray *array, unsigned index, JsonNode *node,
                          void *opaque)
{
    JsonObject *finding = json_node_get_object(node);
    bool ok = json_object_get_boolean_member(finding, "ok");

    printf("%-6s%-13s%s\n", ok ? "ok" : "FAULT",
           json_object_get_string_member(finding, "check"),
           json_object_get_string_member(finding, "found"));
    if (!ok) {
        printf("%19sto fix it: %s\n", "",
               json_object_get_string_member(finding, "mend"));
    }
}

bool cli_run_doctor(const CliOptions *options, GError **error)
{
    static const struct {
        const char *name;
        void (*run)(CliDoctor *doctor);
        bool needs_connection;
    } checks[] = {
        { "kernel", cli_doctor_check_kernel },
        { "libvirt", cli_doctor_check_libvirt, true },
        { "userfaultfd", cli_doctor_check_userfaultfd },
        { "save format", cli_doctor_check_save_format },
        { "hook", cli_doctor_check_hook },
        { "emulator", cli_doctor_check_emulator },
        { "firmware", cli_doctor_check_firmware },
        { "security", cli_doctor_check_security, true },
        { "domains", cli_doctor_check_domains, true },
    };
    g_autoptr(GError) connect_error = nullptr;
    g_autoptr(virConnect) connection = cli_connect(options, &connect_error);
    g_autofree char *emulator = virt_get_emulator_path();
    g_autoptr(JsonObject) report = json_object_new();
    CliDoctor doctor = {
        .connection = connection,
        .emulator = emulator,
        .check_name = "libvirt",
        .findings = json_array_new(),
    };

    json_object_set_array_member(report, "findings", doctor.findings);
    if (!connection) {
        cli_doctor_add_finding(
            &doctor, "install and start libvirtd; " CLI_LIBVIRT_REQUIREMENT,
            "%s", connect_error->message);
    } else if (!cli_connection_is_local(connection)) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "the libvirt connection is remote: run 'halite "
                           "doctor' on the host to be checked");
    }
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        doctor.check_name = checks[i].name;
        if (connection || !checks[i].needs_connection) {
            checks[i].run(&doctor);
        }
    }
    json_object_set_boolean_member(report, "ok", !doctor.fault_count);
    if (options->json) {
        cli_print_report(options, report);
    } else {
        json_array_foreach_element(doctor.findings, print_finding, nullptr);
    }
    return !doctor.fault_count ||
           halite_fail(error, HALITE_ERROR_SYSTEM, "found %u fault%s",
                       doctor.fault_count, doctor.fault_count == 1 ? "" : "s");
}
