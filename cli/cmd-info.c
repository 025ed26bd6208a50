/*
 * halite info
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/commands.h"
#include "cli/image-report.h"
#include "cli/print.h"

bool cli_run_info(const CliOptions *options, GError **error)
{
    g_auto(CliImage) image = { 0 };
    g_autoptr(JsonObject) report = nullptr;

    if (!cli_image_open(&image, options, true, error)) {
        return false;
    }
    report = cli_describe_image(&image, image.index);
    cli_print_report(options, report);
    return true;
}
