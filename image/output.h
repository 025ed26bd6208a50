/*
 * A ring buffer, and the thread that writes it to a sink
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_OUTPUT_H
#define IMAGE_OUTPUT_H

#include "image/codec.h"
#include "image/format.h"

/* Write all of @data, or fail. */
typedef bool HaliteWriteFn(void *opaque, const void *data, size_t size,
                           GError **error);

typedef struct HaliteSink {
    HaliteWriteFn *write_cb;
    void *opaque;
    HaliteCodecId codec;
    int level;
    /*
     * Of the image in its file.  All writes but the first and the last are
     * aligned to pages, in the file and in memory, as direct I/O requires.
     */
    uint64_t file_offset;
    /* Make all writes durable, or fail.  NULL for a pipe. */
    bool (*sync_cb)(void *opaque, GError **error);
} HaliteSink;

#define HALITE_OUTPUT_CAPACITY_MIN (1 << 20)

/* One thread at a time appends.  After a failure it can only be freed. */
typedef struct HaliteOutput HaliteOutput;

/* @capacity is a multiple of HALITE_OUTPUT_CAPACITY_MIN. */
HaliteOutput *halite_output_new(const HaliteSink *sink, size_t capacity);

/* Waits for a write in progress, and discards the rest. */
void halite_output_free(HaliteOutput *output);

/* Return the number of bytes committed. */
uint64_t halite_output_get_offset(const HaliteOutput *output);

/* Return the percentage of the capacity that is unwritten.  Any thread. */
unsigned halite_output_get_backlog(const HaliteOutput *output);

/* The same for all that is not known to be durable; it can exceed 100. */
uint64_t halite_output_get_unsynced(const HaliteOutput *output);

/* Return space for HALITE_RECORD_SIZE_MAX bytes, or NULL if a write failed. */
void *halite_output_reserve_blocking(HaliteOutput *output, GError **error);

/* Append the first @size bytes of the reserved space. */
void halite_output_commit(HaliteOutput *output, size_t size);

/* Wait until all is written.  Nothing can be appended afterwards. */
[[nodiscard]] bool halite_output_flush_blocking(HaliteOutput *output,
                                                GError **error);

#endif
