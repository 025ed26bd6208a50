/*
 * One compression interface for zstd, lz4 and zlib
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/codec.h"

#define ZLIB_CONST
#define ZSTD_STATIC_LINKING_ONLY /* for ZSTD_customMem */
#include <lz4.h>
#include <lz4hc.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "image/format.h"
#include "util/buffer.h"

/* The codec contexts contain guest data, so they use halite_buffer_new(). */
static const ZSTD_customMem zstd_allocator = { halite_buffer_alloc_cb,
                                               halite_buffer_free_cb };

static void *allocate_for_zlib(void *opaque, unsigned count, unsigned size)
{
    return halite_buffer_new((size_t)count * size);
}

/* Return the output size, or 0 on any failure, such as a full @out. */
typedef size_t CodecFn(HaliteCompressor *compressor, void *out,
                       size_t out_capacity, const void *in, size_t size);

/* Each context is created on first use. */
struct HaliteCompressor {
    HaliteCodecId codec;
    int level;
    const HaliteDictionary *dictionary;
    ZSTD_CCtx *zstd_cctx;
    ZSTD_DCtx *zstd_dctx;
    z_stream deflater, inflater;
};

static size_t compress_zstd(HaliteCompressor *compressor, void *out,
                            size_t out_capacity, const void *in, size_t size)
{
    const HaliteDictionary *dictionary = compressor->dictionary;
    ZSTD_CCtx *context = compressor->zstd_cctx;

    if (!context) {
        if (!(context = compressor->zstd_cctx =
                  ZSTD_createCCtx_advanced(zstd_allocator))) {
            g_error("cannot create a zstd compression context: out of memory");
        }
        ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel,
                               compressor->level);
        if (compressor->level == 1) {
            /* With a dictionary, zstd would choose a higher minimum. */
            ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, 5);
        }
        ZSTD_CCtx_setParameter(context, ZSTD_c_contentSizeFlag, 0);
        if (dictionary && ZSTD_isError(ZSTD_CCtx_loadDictionary(
                              context, dictionary->data, dictionary->size))) {
            g_error("cannot load a zstd dictionary of %zu bytes: out of memory",
                    dictionary->size);
        }
    }
    size = ZSTD_compress2(context, out, out_capacity, in, size);
    return ZSTD_isError(size) ? 0 : size;
}

static size_t decompress_zstd(HaliteCompressor *compressor, void *out,
                              size_t out_capacity, const void *in, size_t size)
{
    const HaliteDictionary *dictionary = compressor->dictionary;

    if (!compressor->zstd_dctx) {
        if (!(compressor->zstd_dctx =
                  ZSTD_createDCtx_advanced(zstd_allocator))) {
            g_error(
                "cannot create a zstd decompression context: out of memory");
        }
        if (dictionary &&
            ZSTD_isError(ZSTD_DCtx_loadDictionary(
                compressor->zstd_dctx, dictionary->data, dictionary->size))) {
            g_clear_pointer(&compressor->zstd_dctx, ZSTD_freeDCtx);
            return 0;
        }
    }
    size =
        ZSTD_decompressDCtx(compressor->zstd_dctx, out, out_capacity, in, size);
    return ZSTD_isError(size) ? 0 : size;
}

static size_t compress_lz4(HaliteCompressor *compressor, void *out,
                           size_t out_capacity, const void *in, size_t size)
{
    return compressor->level > 1
               ? LZ4_compress_HC(in, out, size, out_capacity, compressor->level)
               : LZ4_compress_default(in, out, size, out_capacity);
}

static size_t decompress_lz4(HaliteCompressor *compressor, void *out,
                             size_t out_capacity, const void *in, size_t size)
{
    int out_size = LZ4_decompress_safe(in, out, size, out_capacity);

    return MAX(out_size, 0);
}

static size_t run_zlib_stream(z_stream *context,
                              int (*process)(z_stream *, int), void *out,
                              size_t out_capacity, const void *in, size_t size)
{
    context->next_in = in;
    context->avail_in = size;
    context->next_out = out;
    context->avail_out = out_capacity;
    return process(context, Z_FINISH) == Z_STREAM_END && !context->avail_in
               ? context->total_out
               : 0;
}

static size_t compress_zlib(HaliteCompressor *compressor, void *out,
                            size_t out_capacity, const void *in, size_t size)
{
    z_stream *context = &compressor->deflater;

    if (context->state ? deflateReset(context)
                       : deflateInit2(context, compressor->level, Z_DEFLATED,
                                      -MAX_WBITS, 8, Z_DEFAULT_STRATEGY)) {
        g_error("cannot create a zlib stream at level %d: out of memory",
                compressor->level);
    }
    return run_zlib_stream(context, deflate, out, out_capacity, in, size);
}

static size_t decompress_zlib(HaliteCompressor *compressor, void *out,
                              size_t out_capacity, const void *in, size_t size)
{
    z_stream *context = &compressor->inflater;

    if (context->state ? inflateReset(context)
                       : inflateInit2(context, -MAX_WBITS)) {
        g_error("cannot create a zlib decompression stream: out of memory");
    }
    return run_zlib_stream(context, inflate, out, out_capacity, in, size);
}

static const struct {
    const char *name;
    CodecFn *compress, *decompress;
} codecs[HALITE_CODEC_COUNT] = {
    [HALITE_CODEC_ID_ZSTD] = { "zstd", compress_zstd, decompress_zstd },
    [HALITE_CODEC_ID_LZ4] = { "lz4", compress_lz4, decompress_lz4 },
    [HALITE_CODEC_ID_ZLIB] = { "zlib", compress_zlib, decompress_zlib },
    [HALITE_CODEC_ID_AUTO] = { "auto" },
};

const char *halite_codec_get_name(HaliteCodecId codec)
{
    return codecs[codec].name;
}

size_t halite_compressor_get_memory_size(int level)
{
    return level > 3 ? 3 << 20 : 1 << 20;
}

HaliteCompressor *halite_compressor_new(HaliteCodecId codec, int level,
                                        const HaliteDictionary *dictionary)
{
    HaliteCompressor *compressor = g_new0(HaliteCompressor, 1);

    compressor->codec =
        codec == HALITE_CODEC_ID_AUTO ? HALITE_CODEC_ID_ZSTD : codec;
    compressor->level = level;
    compressor->dictionary = dictionary;
    compressor->deflater = compressor->inflater = (z_stream){
        .zalloc = allocate_for_zlib,
        .zfree = halite_buffer_free_cb,
    };
    return compressor;
}

void halite_compressor_free(HaliteCompressor *compressor)
{
    ZSTD_freeCCtx(compressor->zstd_cctx);
    ZSTD_freeDCtx(compressor->zstd_dctx);
    deflateEnd(&compressor->deflater);
    inflateEnd(&compressor->inflater);
    g_free(compressor);
}

/*
 * Detect encrypted or compressed data from a sample of 512 bytes, in evenly
 * spaced windows.  512 random bytes have 221 +/- 5 distinct values, and about
 * two zeros.
 */
static bool is_incompressible(const uint8_t *data, size_t size)
{
    constexpr unsigned WINDOW_COUNT = 16;
    constexpr unsigned WINDOW_SIZE = 32;
    constexpr unsigned DISTINCT_COUNT_MIN = 208;
    constexpr unsigned ZERO_COUNT_MAX = 10;
    unsigned distinct_count = 0, zero_count = 0;
    uint8_t seen[256] = { 0 };

    for (size_t i = 0;
         size >= GUESTMEM_PAGE_SIZE && i < WINDOW_COUNT * WINDOW_SIZE; i++) {
        uint8_t byte =
            data[i / WINDOW_SIZE * (size / WINDOW_COUNT) + i % WINDOW_SIZE];

        seen[byte] = 1;
        zero_count += !byte;
    }
    for (size_t i = 0; i < sizeof(seen); i++) {
        distinct_count += seen[i];
    }
    return distinct_count >= DISTINCT_COUNT_MIN && zero_count <= ZERO_COUNT_MAX;
}

size_t halite_compress(HaliteCompressor *compressor, void *compressed,
                       const void *data, size_t size)
{
    /* LZ4's fast mode skips through such data by itself. */
    bool should_compress = size && (compressor->level > 1 ||
                                    compressor->codec == HALITE_CODEC_ID_LZ4 ||
                                    !is_incompressible(data, size));
    size_t out_size = should_compress
                          ? codecs[compressor->codec].compress(
                                compressor, compressed, size - 1, data, size)
                          : 0;

    if (!out_size) {
        memcpy(compressed, data, size);
        return size;
    }
    return out_size;
}

bool halite_decompress_as(HaliteCompressor *compressor, HaliteCodecId codec,
                          void *data, size_t size, const void *compressed,
                          size_t compressed_size, GError **error)
{
    if (compressed_size == size) {
        memcpy(data, compressed, size);
    } else if (compressed_size > size ||
               codecs[codec].decompress(compressor, data, size, compressed,
                                        compressed_size) != size) {
        return halite_fail_damaged(
            error, "its %s data does not decompress from %zu to %zu bytes",
            codecs[codec].name, compressed_size, size);
    }
    return true;
}

bool halite_decompress(HaliteCompressor *compressor, void *data, size_t size,
                       const void *compressed, size_t compressed_size,
                       GError **error)
{
    return halite_decompress_as(compressor, compressor->codec, data, size,
                                compressed, compressed_size, error);
}
