/*
 * halite(1): command dispatch, option parsing and exit status
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "util/error.h"

constexpr int EXIT_USAGE = 2;
constexpr int EXIT_BAD_IMAGE = 3;

/* Bits of Command.option_mask */
enum : unsigned {
    OPTION_JSON = 1 << 0,
    OPTION_OFFSET = 1 << 1,
    OPTION_PROGRESS = 1 << 2,
    OPTION_CONNECT = 1 << 3,
    OPTION_FEATURES = 1 << 4,
    OPTION_CONVERT = 1 << 5,
    OPTION_FORCE = 1 << 6,
};

typedef struct Command {
    const char *name, *operands, *summary;
    unsigned operand_count, option_mask;
    bool (*run)(const CliOptions *options, GError **error);
    const GOptionEntry *extra_options; /* specific to this command, or NULL */
} Command;

static const Command commands[] = {
    { "enable", "DOMAIN", "Enable Halite for a libvirt domain", 1,
      OPTION_JSON | OPTION_CONNECT | OPTION_FEATURES, cli_run_enable },
    { "disable", "DOMAIN", "Disable Halite for a libvirt domain", 1,
      OPTION_JSON | OPTION_CONNECT | OPTION_FEATURES | OPTION_CONVERT |
          OPTION_PROGRESS,
      cli_run_disable },
    { "status", "DOMAIN", "Show load progress, MiG's savings and vIC's ratio",
      1, OPTION_JSON | OPTION_CONNECT, cli_run_status },
    { "list", "", "List the domains, saves and snapshots that need Halite", 0,
      OPTION_JSON | OPTION_CONNECT, cli_run_list },
    { "doctor", "", "Check this host, and suggest fixes", 0,
      OPTION_JSON | OPTION_CONNECT, cli_run_doctor },
    { "info", "IMAGE", "Describe an image or a libvirt save", 1,
      OPTION_JSON | OPTION_OFFSET, cli_run_info },
    { "verify", "IMAGE", "Check every byte of an image; - is standard input", 1,
      OPTION_JSON | OPTION_OFFSET | OPTION_PROGRESS, cli_run_verify },
    { "convert", "IMAGE OUTPUT",
      "Write stock QEMU's format; - is standard output", 2,
      OPTION_OFFSET | OPTION_PROGRESS | OPTION_FORCE, cli_run_convert },
    { "repack", "IMAGE OUTPUT", "Rewrite an image in a recorded order", 2,
      OPTION_OFFSET | OPTION_PROGRESS | OPTION_FORCE, cli_run_repack,
      cli_repack_options },
};

static void print_usage(FILE *stream)
{
    fputs("Usage: halite COMMAND [OPTION...] OPERAND...\n\n", stream);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        fprintf(stream, "  %-8s%-14s%s\n", commands[i].name,
                commands[i].operands, commands[i].summary);
    }
    fputs("\n'halite COMMAND --help' lists the options.\n"
          "Exit status: 0 success, 1 failure, 2 usage error, 3 a damaged, "
          "non-Halite or newer image.\n",
          stream);
}

static void add_options(GOptionContext *context, const Command *command,
                        CliOptions *options)
{
    const struct {
        unsigned mask;
        GOptionEntry entries[2];
    } all_options[] = {
#define OPTION(mask, name, short_name, type, field, ...)                   \
    {                                                                      \
        mask,                                                              \
        {                                                                  \
            {                                                              \
                name, short_name, 0, G_OPTION_ARG_##type, &options->field, \
                    __VA_ARGS__                                            \
            }                                                              \
        }                                                                  \
    }
        OPTION(OPTION_FEATURES, "save", 0, NONE, features[VIRT_SAVE],
               "Saves and restores (default: all three features)"),
        OPTION(OPTION_FEATURES, "mig", 0, NONE, features[VIRT_MIG],
               "Live migration"),
        OPTION(OPTION_FEATURES, "vic", 0, NONE, features[VIRT_VIC],
               "Interrupt coalescing for virtio-scsi"),
        OPTION(OPTION_CONVERT, "convert", 0, NONE, convert,
               "Also convert the managed save and the snapshots"),
        OPTION(OPTION_FORCE, "force", 'f', NONE, force,
               "Overwrite an OUTPUT that is not a saved state"),
        OPTION(OPTION_CONNECT, "connect", 'c', STRING, uri,
               "libvirt's URI, as for virsh", "URI"),
        OPTION(OPTION_OFFSET, "offset", 0, INT64, offset,
               "The image starts at this byte of its file", "BYTES"),
        OPTION(OPTION_PROGRESS, "progress", 'p', NONE, progress,
               "Show progress even without a terminal"),
        OPTION(OPTION_JSON, "json", 0, NONE, json, "Report in JSON"),
        OPTION(~0u, G_OPTION_REMAINING, 0, FILENAME_ARRAY, operands, nullptr,
               command->operands),
#undef OPTION
    };

    for (size_t i = 0; i < G_N_ELEMENTS(all_options); i++) {
        if (all_options[i].mask & command->option_mask) {
            g_option_context_add_main_entries(context, all_options[i].entries,
                                              nullptr);
        }
    }
}

static bool parse_arguments(const Command *command, char **arguments,
                            CliOptions *options, GError **error)
{
    g_autoptr(GOptionContext) context = g_option_context_new(nullptr);
    g_autofree char *name = g_strconcat("halite ", command->name, nullptr);
    g_auto(GStrv) arguments_copy = g_strdupv(arguments);
    unsigned operand_count;

    g_set_prgname(name);
    g_option_context_set_summary(context, command->summary);
    add_options(context, command, options);
    if (command->extra_options) {
        g_option_context_add_main_entries(context, command->extra_options,
                                          nullptr);
    }
    if (!g_option_context_parse_strv(context, &arguments_copy, error)) {
        return false;
    }
    operand_count = options->operands ? g_strv_length(options->operands) : 0;
    if (operand_count != command->operand_count) {
        return halite_fail(
            error, HALITE_ERROR_UNSUPPORTED, "expected %s, got %u operand%s",
            command->operand_count ? command->operands : "no operands",
            operand_count, operand_count == 1 ? "" : "s");
    }
    if (options->offset < 0) {
        return halite_fail(
            error, HALITE_ERROR_UNSUPPORTED,
            "--offset must not be negative, got %" G_GINT64_FORMAT,
            options->offset);
    }
    return true;
}

static int run_command(const Command *command, char **arguments)
{
    g_autoptr(GError) error = nullptr;
    CliOptions options = { 0 };
    int status = EXIT_SUCCESS;

    if (!parse_arguments(command, arguments, &options, &error)) {
        status = EXIT_USAGE;
    } else if (!command->run(&options, &error)) {
        status =
            error->domain == HALITE_ERROR && error->code != HALITE_ERROR_SYSTEM
                ? EXIT_BAD_IMAGE
                : EXIT_FAILURE;
    } else if (fflush(stdout)) {
        (void)halite_fail_errno(&error,
                                "cannot write the report to standard output");
        status = EXIT_FAILURE;
    }
    if (error) {
        g_autofree char *message = cli_make_printable(error->message);

        fflush(stdout);
        fprintf(stderr, "halite %s: %s\n", command->name, message);
    }
    g_strfreev(options.operands);
    g_free(options.uri);
    return status;
}

int main(int argc, char **argv)
{
    const char *command_name = argc > 1 ? argv[1] : "";

    setlocale(LC_CTYPE, "");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (g_str_equal(command_name, commands[i].name)) {
            return run_command(&commands[i], argv + 1);
        }
    }
    if (g_str_equal(command_name, "--version")) {
        puts("halite " HALITE_RELEASE);
        return EXIT_SUCCESS;
    }
    if (g_str_equal(command_name, "--help") ||
        g_str_equal(command_name, "-h")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (*command_name) {
        fprintf(stderr, "halite: unknown command '%s'\n", command_name);
    }
    print_usage(stderr);
    return EXIT_USAGE;
}
