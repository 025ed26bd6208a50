/*
 * Open the image named on the command line
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_IMAGE_H
#define CLI_IMAGE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cli/options.h"
#include "image/reader.h"
#include "virt/save-file.h"

typedef struct CliImage {
    /* Set by the caller: accept a libvirt save file in stock QEMU's format. */
    bool accept_stock;
    FILE *file;
    struct stat stat;
    VirtSaveFile *save_file; /* NULL for a bare image */
    uint64_t size;           /* of a regular file, from the image's offset on */
    HaliteReader *reader;    /* NULL for stock QEMU's format */
    HaliteIndex *index;      /* NULL unless opened with @with_index */
} CliImage;

/* Open the first operand, and read its head and, if @with_index, its index. */
[[nodiscard]] bool cli_image_open(CliImage *image, const CliOptions *options,
                                  bool with_index, GError **error);
void cli_image_clear(CliImage *image);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CliImage, cli_image_clear)

#endif
