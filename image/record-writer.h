/*
 * Write an image's records in sequence
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_RECORD_WRITER_H
#define IMAGE_RECORD_WRITER_H

#include "image/block.h"
#include "image/output.h"
#include "image/part.h"

/* Not thread-safe.  After a failure it can only be freed. */
typedef struct HaliteRecordWriter HaliteRecordWriter;

/* @output is borrowed, and must be empty. */
HaliteRecordWriter *halite_record_writer_new(HaliteOutput *output,
                                             HaliteCodecId codec, int level);
void halite_record_writer_free(HaliteRecordWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteRecordWriter, halite_record_writer_free)

/* Each writes a whole part. */
[[nodiscard]] bool halite_record_writer_write_part(HaliteRecordWriter *writer,
                                                   HaliteRecordType type,
                                                   const HalitePart *part,
                                                   GError **error);
[[nodiscard]] bool halite_record_writer_write_bytes(HaliteRecordWriter *writer,
                                                    HaliteRecordType type,
                                                    const void *data,
                                                    size_t size,
                                                    GError **error);

[[nodiscard]] bool halite_record_writer_write_block(HaliteRecordWriter *writer,
                                                    const HaliteBlock *block,
                                                    GError **error);

/*
 * Write the end record and flush.  @tail_offset is the end of the last locality
 * block.
 */
[[nodiscard]] bool halite_record_writer_finish(HaliteRecordWriter *writer,
                                               uint64_t tail_offset,
                                               GError **error);

/*
 * Sync the directory that contains @fd's file.  If it cannot be opened, syncing
 * it is left to the process that opened the file.
 */
void halite_sync_parent_directory(int fd);

#endif
