/*
 * Print a report as JSON or as text
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include <json-glib/json-glib.h>

#include "cli/options.h"

/* Print @report to standard output, as JSON if @options has --json. */
void cli_print_report(const CliOptions *options, JsonObject *report);

/*
 * Return a valid UTF-8 copy of @text with control characters replaced by
 * spaces.  Use it on untrusted text, such as that from an image or from QEMU.
 */
char *cli_make_printable(const char *text);

#endif
