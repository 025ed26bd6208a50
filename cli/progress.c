/*
 * Print the progress of reading an image to standard error
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

constexpr uint64_t UPDATE_INTERVAL_US = 500000;

static void print_progress(CliProgress *progress)
{
    uint64_t bytes_read = progress->counters.image_bytes;
    g_autofree char *text =
        g_format_size_full(bytes_read, G_FORMAT_SIZE_IEC_UNITS);

    fprintf(stderr, "\r%10s", text);
    if (progress->image_size) {
        fprintf(stderr, " (%3d%%)",
                (int)(100.0 * bytes_read / progress->image_size));
    }
    progress->needs_final_update = true;
}

static void *progress_thread_main(void *opaque)
{
    CliProgress *progress = opaque;

    while (
        !g_async_queue_timeout_pop(progress->stop_queue, UPDATE_INTERVAL_US)) {
        print_progress(progress);
    }
    return nullptr;
}

void cli_progress_start(CliProgress *progress, const CliOptions *options,
                        const CliImage *image)
{
    if (options->progress || isatty(STDERR_FILENO)) {
        progress->image_size = image->size;
        progress->needs_final_update = options->progress;
        progress->stop_queue = g_async_queue_new();
        progress->thread =
            g_thread_new("progress", progress_thread_main, progress);
    }
}

void cli_progress_clear(CliProgress *progress)
{
    if (!progress->thread) {
        return;
    }
    g_async_queue_push(progress->stop_queue, progress);
    g_thread_join(progress->thread);
    g_async_queue_unref(progress->stop_queue);
    if (progress->needs_final_update) {
        print_progress(progress);
        fputc('\n', stderr);
    }
}
