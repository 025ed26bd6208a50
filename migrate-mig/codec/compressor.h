/*
 * Section compression: zstd at the low levels, LZMA at the high ones
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_COMPRESSOR_H
#define MIGRATE_MIG_CODEC_COMPRESSOR_H

#include "migrate-mig/codec/varint.h"

#define HMIG_LEVEL_ZSTD_MAX 3
#define HMIG_LEVEL_MAX 7 /* the lowest, 0, hardly compresses */

/* Not thread-safe; each thread has its own. */
typedef struct HmigCompressor HmigCompressor;

/*
 * Return the workspace size needed to compress sections of up to @section_size
 * bytes at any level up to @max_level, or to decompress them.
 */
size_t hmig_compressor_get_compress_workspace_size(int max_level,
                                                   size_t section_size);
size_t hmig_compressor_get_decompress_workspace_size(size_t section_size);

/* zstd and liblzma allocate only from a workspace of @workspace_size bytes. */
HmigCompressor *hmig_compressor_new(size_t workspace_size);
void hmig_compressor_free(HmigCompressor *compressor);

/* Return the nominal nanoseconds per input byte.  Only the ratios matter. */
double hmig_level_get_cost(int level);

/*
 * Compress @section and append it to @frame.  If @is_cancelled becomes true,
 * the appended data is invalid.
 */
void hmig_compress_section(HmigCompressor *compressor, HmigBuffer *frame,
                           const HmigBuffer *section, int level,
                           const _Atomic bool *is_cancelled);

/*
 * Return false unless @payload starts with a valid section that fits @section.
 */
[[nodiscard]] bool hmig_decompress_section(HmigCompressor *compressor,
                                           HmigBuffer *section,
                                           HmigReader *payload);

#endif
