/*
 * The state of halite doctor, and the findings of its checks
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/doctor.h"

#include "cli/print.h"

void cli_doctor_add_finding(CliDoctor *doctor, const char *remedy,
                            const char *format, ...)
{
    JsonObject *finding = json_object_new();
    g_autofree char *text = nullptr;
    g_autofree char *printable = nullptr;
    va_list arguments;

    va_start(arguments, format);
    text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    printable = cli_make_printable(text);
    json_object_set_string_member(finding, "check", doctor->check_name);
    json_object_set_boolean_member(finding, "ok", !remedy);
    json_object_set_string_member(finding, "found", printable);
    if (remedy) {
        json_object_set_string_member(finding, "mend", remedy);
        doctor->fault_count++;
    }
    json_array_add_object_element(doctor->findings, finding);
}
