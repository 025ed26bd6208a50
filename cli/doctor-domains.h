/*
 * halite doctor's checks of each domain's settings and running QEMU
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_DOCTOR_DOMAINS_H
#define CLI_DOCTOR_DOMAINS_H

#include "cli/doctor.h"

/* Requires doctor->connection.  Call it after cli_doctor_check_security(). */
void cli_doctor_check_domains(CliDoctor *doctor);

#endif
