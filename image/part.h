/*
 * An image part: a byte string of any size, kept compressed in memory
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_PART_H
#define IMAGE_PART_H

#include "image/codec.h"
#include "image/format.h"

/*
 * A small image can hold gigabytes of device state, so a part is never
 * decompressed as a whole.  Its memory is reserved from the budget, except for
 * the first segment.
 */
typedef struct HalitePart HalitePart;

/* Upper bound on the bytes that an empty part and one reader allocate */
#define HALITE_PART_BASE_SIZE (512 << 10)

/* @name is for error messages, and is borrowed. */
HalitePart *halite_part_new(const char *name, uint64_t max_size);
void halite_part_free(HalitePart *part);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HalitePart, halite_part_free)

/* Return the uncompressed size in bytes. */
uint64_t halite_part_get_size(const HalitePart *part);

/*
 * Both fail if the part would exceed its limit or the budget.  Do not use both
 * on the same part.
 */
[[nodiscard]] bool halite_part_append(HalitePart *part, const void *data,
                                      size_t size, GError **error);
[[nodiscard]] bool halite_part_append_record(HalitePart *part,
                                             const HaliteRecord *record,
                                             HaliteCodecId codec,
                                             GError **error);

/* Reads from the start.  @part must not change or be freed meanwhile. */
typedef struct HalitePartReader HalitePartReader;

HalitePartReader *halite_part_reader_new(const HalitePart *part);
void halite_part_reader_free(HalitePartReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HalitePartReader, halite_part_reader_free)

/* Return the number of bytes read, which is less than @size only at the end. */
size_t halite_part_read(HalitePartReader *reader, void *data, size_t size);

/*
 * Return the next bytes without copying them, or NULL at the end.  Set @size to
 * their count, at most HALITE_PART_RECORD_MAX.  They are valid until the next
 * call.
 */
const uint8_t *halite_part_read_chunk(HalitePartReader *reader, size_t *size);

#endif
