/*
 * The image reader: reads and validates records, sequentially or by index
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_READER_H
#define IMAGE_READER_H

#include "image/codec.h"
#include "image/index.h"
#include "image/machine-state.h"
#include "image/source.h"

#define HALITE_READ_BATCH_MAX 8 /* locality blocks in one read */

/*
 * Functions that take a const reader may run in several threads at once if the
 * source is seekable.  Errors name the source.  Their "byte" offsets count from
 * the start of the image.
 */
typedef struct HaliteReader {
    HaliteSource *source;
    uint64_t base;   /* offset of the image in @source */
    uint64_t offset; /* of the next record, from @base */

    /* Set by halite_reader_read_head(), except for late pages and devices */
    HaliteHeader header;
    HaliteMachineState machine;
    uint64_t first_block_offset;

    uint64_t size; /* of the image; set when the tail is read */
} HaliteReader;

/* Whether the image magic is at @offset of the file @fd. */
bool halite_file_has_magic(int fd, uint64_t offset);

/*
 * Whether @source, which must be seekable, has the magic of an image at
 * @offset, or a libvirt save file that contains one.  Only an I/O error sets
 * @error.
 */
bool halite_reader_probe(HaliteSource *source, uint64_t offset, GError **error);

/*
 * A reader of the image, or the libvirt save file, at @offset of @source.  It
 * takes its own reference to @source.
 */
HaliteReader *halite_reader_new(HaliteSource *source, uint64_t offset);

void halite_reader_free(HaliteReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteReader, halite_reader_free)

/*
 * Skip libvirt's header, if any, and read all that precedes the first locality
 * block.  Call this first.
 */
[[nodiscard]] bool halite_reader_read_head(HaliteReader *reader,
                                           GError **error);

/* Read and validate the next record into HALITE_RECORD_SIZE_MAX bytes at
 * @record. */
[[nodiscard]] bool halite_reader_read_record(HaliteReader *reader,
                                             HaliteRecord *record,
                                             GError **error);

/*
 * Read all that follows the locality blocks.  @record holds its first record.
 */
HaliteIndex *halite_reader_read_tail(HaliteReader *reader, HaliteRecord *record,
                                     GError **error);

/* Read the tail from the end of a seekable source.  Preserves the position. */
HaliteIndex *halite_reader_seek_tail(HaliteReader *reader, GError **error);

/* The same, but leave halite_index_build_lists() to the caller. */
HaliteIndex *halite_reader_seek_tail_without_lists(HaliteReader *reader,
                                                   GError **error);

/*
 * Read locality block @block_index into @record, validate it against its
 * checksum and @index, and decode it into @block, which points into @record.
 */
[[nodiscard]] bool halite_reader_read_block(const HaliteReader *reader,
                                            const HaliteIndex *index,
                                            uint32_t block_index,
                                            HaliteRecord *record,
                                            HaliteBlock *block, GError **error);

/*
 * Read and validate up to HALITE_READ_BATCH_MAX consecutive locality blocks
 * with one vectored read.  Adds the bytes transferred to @read_size, also on
 * failure.
 */
[[nodiscard]] bool
halite_reader_read_blocks(const HaliteReader *reader, const HaliteIndex *index,
                          uint32_t first_block, unsigned block_count,
                          HaliteRecord *const *records, uint64_t *read_size,
                          GError **error);

/*
 * Append the source's name and the image's offset to *@error.  Returns false.
 */
bool halite_reader_annotate_error(const HaliteReader *reader, GError **error);

#endif
