/*
 * The state of halite doctor, and the findings of its checks
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_DOCTOR_H
#define CLI_DOCTOR_H

#include <json-glib/json-glib.h>
#include <libvirt/libvirt.h>
#include <stdbool.h>

#define CLI_REMEDY_RUN_AS_ROOT "run 'halite doctor' as root"
#define CLI_REMEDY_RELOAD_HOOKS \
    "reload libvirt's hooks (systemctl reload libvirtd)"

typedef struct CliDoctor {
    virConnect *connection; /* NULL if libvirt is unreachable */
    const char *emulator;
    const char *check_name; /* of the check in progress */
    JsonArray *findings;
    unsigned fault_count;
    bool uses_apparmor; /* set by cli_doctor_check_security() */
} CliDoctor;

/* Record a fault and its @remedy, or a passed check if @remedy is NULL. */
void cli_doctor_add_finding(CliDoctor *doctor, const char *remedy,
                            const char *format, ...) G_GNUC_PRINTF(3, 4);

#endif
