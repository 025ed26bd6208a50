/*
 * halite doctor's checks of the host
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_DOCTOR_HOST_H
#define CLI_DOCTOR_HOST_H

#include "cli/doctor.h"

#define CLI_LIBVIRT_REQUIREMENT "10.1 is the minimum, 11.3 and 12.9 are tested"

void cli_doctor_check_kernel(CliDoctor *doctor);
void cli_doctor_check_userfaultfd(CliDoctor *doctor);
void cli_doctor_check_save_format(CliDoctor *doctor);
void cli_doctor_check_hook(CliDoctor *doctor);
void cli_doctor_check_emulator(CliDoctor *doctor);
void cli_doctor_check_firmware(CliDoctor *doctor);

/* These require doctor->connection. */
void cli_doctor_check_libvirt(CliDoctor *doctor);
void cli_doctor_check_security(CliDoctor *doctor);

#endif
