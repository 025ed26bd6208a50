/*
 * Check that Halite's QEMU has the back ends that a domain uses
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_BACKENDS_H
#define CLI_BACKENDS_H

#include <glib.h>
#include <stdbool.h>

#include "virt/xml.h"

/* Executes @emulator, so @domain must belong to a local connection. */
[[nodiscard]] bool cli_check_backends(const char *emulator, xmlNode *domain,
                                      GError **error);

#endif
