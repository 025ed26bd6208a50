/*
 * Create or replace an output file atomically
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_OUTPUT_FILE_H
#define CLI_OUTPUT_FILE_H

#include <stdbool.h>
#include <stdio.h>

#include "cli/image.h"
#include "cli/options.h"
#include "cli/path.h"

/* Only one may be open at a time: the buffer and signal handler are global. */
typedef struct CliOutputFile {
    FILE *file;
    CliPath path; /* all zeros for standard output */
    char
        *temporary_name; /* in @path's directory; NULL for a pipe or a device */
    int write_errno;     /* of the first write that failed */
} CliOutputFile;

/* Open the second operand as @out, and the first as @image with its index. */
[[nodiscard]] bool cli_output_file_open(CliOutputFile *out, CliImage *image,
                                        const CliOptions *options,
                                        GError **error);

/* The caller must serialize calls.  cli_output_file_check() reports errors. */
void cli_output_file_write(CliOutputFile *out, const void *data, size_t size);
[[nodiscard]] bool cli_output_file_check(const CliOutputFile *out,
                                         GError **error);

/* Sync the data, and rename the temporary file to the output's name. */
[[nodiscard]] bool cli_output_file_commit(CliOutputFile *out, GError **error);

/* Close @out, and delete its temporary file unless it was committed. */
void cli_output_file_clear(CliOutputFile *out);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CliOutputFile, cli_output_file_clear)

#endif
