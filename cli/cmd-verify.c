/*
 * halite verify
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <inttypes.h>

#include "cli/commands.h"
#include "cli/image-report.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "image/scan.h"

static HaliteIndex *verify_image(CliImage *image, const CliOptions *options,
                                 GError **error)
{
    g_auto(CliProgress) progress = { 0 };
    g_autoptr(HaliteIndex) index = nullptr;
    uint64_t end_offset;

    if (!cli_image_open(image, options, false, error)) {
        return nullptr;
    }
    cli_progress_start(&progress, options, image);
    index = halite_scan_blocking(image->reader, nullptr, nullptr,
                                 &progress.counters, error);
    if (!index) {
        return nullptr;
    }
    end_offset = image->reader->base + image->reader->size;
    if (S_ISREG(image->stat.st_mode) && image->stat.st_size != end_offset) {
        (void)halite_fail(error, HALITE_ERROR_DAMAGED,
                          "the file goes on after the image's end at byte "
                          "%" PRIu64 ": '%s' has %" PRIu64 " bytes",
                          end_offset, options->operands[0],
                          (uint64_t)image->stat.st_size);
        return nullptr;
    }
    return g_steal_pointer(&index);
}

bool cli_run_verify(const CliOptions *options, GError **error)
{
    g_auto(CliImage) image = { 0 };
    g_autoptr(HaliteIndex) index = verify_image(&image, options, error);

    if (options->json) {
        g_autoptr(JsonObject) report =
            index ? cli_describe_image(&image, index) : json_object_new();

        json_object_set_boolean_member(report, "ok", index != nullptr);
        if (!index) {
            g_autofree char *text = g_utf8_make_valid((*error)->message, -1);

            json_object_set_string_member(report, "error", text);
        }
        cli_print_report(options, report);
    } else if (index) {
        printf("%s: OK, %u pages in %u locality blocks\n", options->operands[0],
               index->slots->len, index->blocks->len);
    }
    return index;
}
