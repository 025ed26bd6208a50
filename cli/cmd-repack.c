/*
 * halite repack: rewrite an image with its pages in another order
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/commands.h"
#include "cli/image.h"
#include "cli/output-file.h"
#include "cli/progress.h"
#include "common/parameters.h"
#include "image/repack.h"

static char *order_from;
static HaliteRepackOrder repack_order;
static int level = 1;

static gboolean parse_order(const char *option, const char *value, void *opaque,
                            GError **error)
{
    if (!g_ascii_strcasecmp(value, "physical")) {
        repack_order = HALITE_REPACK_ORDER_PHYSICAL;
    } else if (!g_ascii_strcasecmp(value, "random")) {
        repack_order = HALITE_REPACK_ORDER_RANDOM;
    } else {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "%s is 'physical' or 'random', not '%s'", option,
                           value);
    }
    return true;
}

const GOptionEntry cli_repack_options[] = {
    { "order-from", 0, 0, G_OPTION_ARG_FILENAME, &order_from,
      "Put first the pages that this later image of the guest has traced",
      "IMAGE" },
    { "order", 0, 0, G_OPTION_ARG_CALLBACK, parse_order,
      "Give up the image's own order, for comparisons", "physical|random" },
    { "level", 0, 0, G_OPTION_ARG_INT, &level,
      "Compress at this level of the image's codec (1)", "N" },
    { 0 },
};

static bool read_order(GArray *order, const GuestmemRamMap *ram_map,
                       GError **error)
{
    CliOptions options = { .operands = &order_from };
    g_auto(CliImage) image = { 0 };
    g_autoptr(GArray) source_order = halite_order_new();

    if (!cli_image_open(&image, &options, true, error)) {
        g_prefix_error(error, "--order-from: ");
        return false;
    }
    halite_order_add_tier(source_order, image.index, HALITE_TIER_TRACED);
    halite_order_add_translated(order, ram_map, source_order,
                                image.reader->machine.ram_map);
    return order->len ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "%s holds no trace for this machine", order_from);
}

static bool write_output(void *opaque, const void *data, size_t size,
                         GError **error)
{
    cli_output_file_write(opaque, data, size);
    return cli_output_file_check(opaque, error);
}

bool cli_run_repack(const CliOptions *options, GError **error)
{
    g_auto(CliImage) image = { 0 };
    g_auto(CliOutputFile) out = { 0 };
    g_autoptr(GArray) traced_order = halite_order_new();
    g_auto(CliProgress) progress = { 0 };
    HaliteSink sink = { write_output, &out, .level = level };

    if (!cli_output_file_open(&out, &image, options, error) ||
        (order_from &&
         !read_order(traced_order, image.reader->machine.ram_map, error))) {
        return false;
    }
    /* A repacked image is kept, so its size matters more than the time. */
    sink.codec = image.reader->header.codec == HALITE_CODEC_ID_AUTO
                     ? HALITE_CODEC_ID_ZSTD
                     : image.reader->header.codec;
    if (!halite_param_check_codec_level(sink.codec, level, error)) {
        g_prefix_error(error, "--level: ");
        return false;
    }
    if (image.save_file &&
        !virt_save_file_write(image.save_file, out.file, error)) {
        return false;
    }
    cli_progress_start(&progress, options, &image);
    return halite_repack_blocking(image.reader, image.index, traced_order,
                                  repack_order, &sink, &progress.counters,
                                  error) &&
           cli_output_file_commit(&out, error);
}
