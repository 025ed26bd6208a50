/*
 * Entry points of the commands of halite(1)
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include <glib.h>
#include <stdbool.h>

#include "cli/options.h"

/* On failure each sets @error, from which main.c derives the exit status. */
[[nodiscard]] bool cli_run_enable(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_disable(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_status(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_list(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_doctor(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_info(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_verify(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_convert(const CliOptions *options, GError **error);
[[nodiscard]] bool cli_run_repack(const CliOptions *options, GError **error);

extern const GOptionEntry cli_repack_options[];

#endif
