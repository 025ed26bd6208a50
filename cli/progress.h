/*
 * Print the progress of reading an image to standard error
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "cli/image.h"
#include "cli/options.h"
#include "image/progress.h"

typedef struct CliProgress {
    HaliteProgress counters;
    uint64_t image_size; /* 0 if unknown */
    GThread *thread;
    GAsyncQueue *stop_queue; /* any element stops @thread */
    bool needs_final_update;
} CliProgress;

/* Does nothing unless --progress is given or standard error is a terminal. */
void cli_progress_start(CliProgress *progress, const CliOptions *options,
                        const CliImage *image);

/* Join the thread, if any, and end the progress line. */
void cli_progress_clear(CliProgress *progress);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CliProgress, cli_progress_clear)

#endif
