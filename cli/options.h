/*
 * The parsed command line
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include <glib.h>

#include "virt/settings.h"

typedef struct CliOptions {
    char **operands; /* NULL-terminated; the count has been checked */
    gboolean json, progress, convert, force;
    gint64 offset; /* of a bare image in its file, in bytes */
    char *uri;     /* of libvirt, or NULL for the default */
    gboolean features[VIRT_FEATURE_COUNT];
} CliOptions;

#endif
