/*
 * One compression interface for zstd, lz4 and zlib
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_CODEC_H
#define IMAGE_CODEC_H

#include <stdint.h>

#include "util/error.h"

/* The numbers are part of the image format. */
typedef enum HaliteCodecId {
    HALITE_CODEC_ID_ZSTD,
    HALITE_CODEC_ID_LZ4,
    HALITE_CODEC_ID_ZLIB,
    HALITE_CODEC_ID_AUTO, /* zstd, except for the memory blocks marked as LZ4 */
    HALITE_CODEC_COUNT,
} HaliteCodecId;

/* Allocated with halite_buffer_new(), because it contains guest data. */
typedef struct HaliteDictionary {
    size_t size;
    uint8_t data[];
} HaliteDictionary;

/* The compression and decompression state of one codec.  Not thread-safe. */
typedef struct HaliteCompressor HaliteCompressor;

const char *halite_codec_get_name(HaliteCodecId codec);

/* Return an upper bound on the bytes that a compressor for @level allocates. */
size_t halite_compressor_get_memory_size(int level);

/*
 * @level applies only to compression.  @dictionary applies only to zstd, may be
 * NULL, and is borrowed.
 */
HaliteCompressor *halite_compressor_new(HaliteCodecId codec, int level,
                                        const HaliteDictionary *dictionary);
void halite_compressor_free(HaliteCompressor *compressor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteCompressor, halite_compressor_free)

/*
 * Return the compressed size, which is at most @size.  Data that does not
 * shrink is copied, and the result is then @size.
 */
size_t halite_compress(HaliteCompressor *compressor, void *compressed,
                       const void *data, size_t size);

/* Fail unless @compressed decompresses to exactly @size bytes. */
[[nodiscard]] bool halite_decompress(HaliteCompressor *compressor, void *data,
                                     size_t size, const void *compressed,
                                     size_t compressed_size, GError **error);

/* The same for data of @codec, whichever codec @compressor was created for. */
[[nodiscard]] bool halite_decompress_as(HaliteCompressor *compressor,
                                        HaliteCodecId codec, void *data,
                                        size_t size, const void *compressed,
                                        size_t compressed_size, GError **error);

#endif
