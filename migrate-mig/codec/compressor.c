/*
 * Section compression: zstd at the low levels, LZMA at the high ones
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/compressor.h"

#include <lzma.h>
#include <string.h>
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#include "migrate-mig/format.h"
#include "util/buffer.h"

static constexpr int WINDOW_LOG = 22;
/* Input bytes between two checks of @is_cancelled */
static constexpr size_t CANCEL_CHECK_SIZE = 256 << 10;
/* LZMA's model cannot adapt to less input, so smaller sections use zstd. */
static constexpr size_t LZMA_SECTION_SIZE_MIN = 4096;
static constexpr int SMALL_SECTION_ZSTD_LEVEL = 9;
/* liblzma's estimates of its memory usage are approximate. */
static constexpr size_t LZMA_WORKSPACE_MARGIN = 256 << 10;
static constexpr size_t ALIGNMENT = 64;

/* On guest RAM, LZMA's fast mode has zstd 19's ratio at 8 times its speed. */
static const struct Level {
    double ns_per_byte;
    int zstd_level;      /* 0 for LZMA */
    bool is_normal_mode; /* LZMA: a binary tree, not a fast hash chain */
    uint32_t depth, nice_len;
} levels[HMIG_LEVEL_MAX + 1] = {
    [0] = { 1, -5 },
    [1] = { 2, 1 },
    [2] = { 3.5, 3 },
    [3] = { 11, 7 },
    [4] = { 33, 0, false, 2, 32 },
    [5] = { 45, 0, false, 12, 128 },
    [6] = { 170, 0, true, 8, 32 },
    [7] = { 300, 0, true, 48, 64 },
};

/*
 * The libraries' state contains guest data, so it is in @workspace, which one
 * context uses at a time.
 */
struct HmigCompressor {
    HmigBuffer workspace;
    ZSTD_CCtx *zstd_cctx; /* NULL unless it occupies the workspace */
    ZSTD_DCtx *zstd_dctx; /* likewise */
    lzma_allocator allocator;
};

static void *allocate_for_lzma(void *opaque, size_t count, size_t size)
{
    HmigBuffer *workspace = opaque;

    size = (count * size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return size <= workspace->capacity - workspace->len
               ? hmig_buffer_extend(workspace, size)
               : nullptr;
}

/* reset_workspace() frees everything at once. */
static void free_for_lzma(void *opaque, void *pointer)
{
}

static void reset_workspace(HmigCompressor *compressor)
{
    compressor->workspace.len = 0;
    compressor->zstd_cctx = nullptr;
    compressor->zstd_dctx = nullptr;
}

HmigCompressor *hmig_compressor_new(size_t workspace_size)
{
    HmigCompressor *compressor = g_new(HmigCompressor, 1);

    *compressor = (HmigCompressor){
        .workspace = { halite_buffer_new(workspace_size), 0, workspace_size },
        .allocator = { allocate_for_lzma, free_for_lzma,
                       &compressor->workspace },
    };
    return compressor;
}

void hmig_compressor_free(HmigCompressor *compressor)
{
    halite_buffer_free(compressor->workspace.data);
    g_free(compressor);
}

double hmig_level_get_cost(int level)
{
    return levels[level].ns_per_byte;
}

#define LZMA_FILTERS(options) \
    ((lzma_filter[]){ { LZMA_FILTER_LZMA2, (options) }, { LZMA_VLI_UNKNOWN } })

static lzma_options_lzma get_lzma_options(int level, size_t section_size)
{
    /* Most of RAM consists of aligned 8-byte words. */
    return (lzma_options_lzma){
        .dict_size = CLAMP(section_size, LZMA_DICT_SIZE_MIN, 1 << WINDOW_LOG),
        .lc = 1,
        .lp = 3,
        .pb = 3,
        .mode =
            levels[level].is_normal_mode ? LZMA_MODE_NORMAL : LZMA_MODE_FAST,
        .mf = levels[level].is_normal_mode ? LZMA_MF_BT4 : LZMA_MF_HC4,
        .depth = levels[level].depth,
        .nice_len = levels[level].nice_len,
    };
}

size_t hmig_compressor_get_compress_workspace_size(int max_level,
                                                   size_t section_size)
{
    size_t size = ZSTD_estimateCCtxSize_usingCParams(
        ZSTD_getCParams(SMALL_SECTION_ZSTD_LEVEL, LZMA_SECTION_SIZE_MIN, 0));

    for (int level = 0; level <= max_level; level++) {
        lzma_options_lzma options = get_lzma_options(level, section_size);
        size_t level_size =
            levels[level].zstd_level
                ? ZSTD_estimateCCtxSize(levels[level].zstd_level)
                : lzma_raw_encoder_memusage(LZMA_FILTERS(&options)) +
                      LZMA_WORKSPACE_MARGIN;

        size = MAX(size, level_size);
    }
    return size;
}

size_t hmig_compressor_get_decompress_workspace_size(size_t section_size)
{
    lzma_options_lzma options = get_lzma_options(HMIG_LEVEL_MAX, section_size);

    return MAX(ZSTD_estimateDCtxSize(),
               lzma_raw_decoder_memusage(LZMA_FILTERS(&options)) +
                   LZMA_WORKSPACE_MARGIN);
}

static size_t compress_zstd(HmigCompressor *compressor, ZSTD_outBuffer out,
                            const HmigBuffer *section, int level)
{
    if (!compressor->zstd_cctx) {
        reset_workspace(compressor);
        compressor->zstd_cctx = ZSTD_initStaticCCtx(
            compressor->workspace.data, compressor->workspace.capacity);
    }
    ZSTD_CCtx_setParameter(compressor->zstd_cctx, ZSTD_c_compressionLevel,
                           level);
    ZSTD_CCtx_setParameter(compressor->zstd_cctx, ZSTD_c_windowLog, WINDOW_LOG);
    /* Unlike ZSTD_createCCtx(), ZSTD_initStaticCCtx() sets no defaults. */
    ZSTD_CCtx_setParameter(compressor->zstd_cctx, ZSTD_c_contentSizeFlag, 1);
    out.pos = ZSTD_compress2(compressor->zstd_cctx, out.dst, out.size,
                             section->data, section->len);
    if (ZSTD_isError(out.pos)) {
        g_error("zstd: %s", ZSTD_getErrorName(out.pos));
    }
    return out.pos;
}

static size_t compress_lzma(HmigCompressor *compressor, ZSTD_outBuffer out,
                            const HmigBuffer *section, int level,
                            const _Atomic bool *is_cancelled)
{
    lzma_options_lzma options = get_lzma_options(level, section->len);
    lzma_stream stream = { .allocator = &compressor->allocator };
    lzma_ret result;

    reset_workspace(compressor);
    result = lzma_raw_encoder(&stream, LZMA_FILTERS(&options));
    stream.next_in = section->data;
    stream.next_out = out.dst;
    stream.avail_out = out.size;
    while (result == LZMA_OK && !*is_cancelled) {
        size_t remaining_size = section->len - stream.total_in;

        stream.avail_in = MIN(remaining_size, CANCEL_CHECK_SIZE);
        result = lzma_code(&stream, remaining_size > CANCEL_CHECK_SIZE
                                        ? LZMA_RUN
                                        : LZMA_FINISH);
    }
    if (result != LZMA_OK && result != LZMA_STREAM_END) {
        g_error("LZMA: error %d", result);
    }
    return stream.total_out;
}

void hmig_compress_section(HmigCompressor *compressor, HmigBuffer *frame,
                           const HmigBuffer *section, int level,
                           const _Atomic bool *is_cancelled)
{
    bool use_lzma =
        !levels[level].zstd_level && section->len >= LZMA_SECTION_SIZE_MIN;
    ZSTD_outBuffer out;
    uint8_t *size_field;
    uint32_t compressed_size;

    hmig_put_varint(frame, section->len * 2 + use_lzma);
    if (!section->len) {
        return;
    }
    size_field = hmig_buffer_extend(frame, sizeof(compressed_size));
    out = (ZSTD_outBuffer){ frame->data + frame->len,
                            frame->capacity - frame->len };
    compressed_size =
        use_lzma ? compress_lzma(compressor, out, section, level, is_cancelled)
                 : compress_zstd(compressor, out, section,
                                 levels[level].zstd_level
                                     ?: SMALL_SECTION_ZSTD_LEVEL);
    memcpy(size_field, &compressed_size, sizeof(compressed_size));
    frame->len += compressed_size;
}

static bool decompress_lzma(HmigCompressor *compressor, HmigBuffer *section,
                            const uint8_t *bytes, size_t size)
{
    lzma_options_lzma options = get_lzma_options(HMIG_LEVEL_MAX, section->len);
    lzma_stream stream = { .allocator = &compressor->allocator };

    reset_workspace(compressor);
    if (lzma_raw_decoder(&stream, LZMA_FILTERS(&options)) != LZMA_OK) {
        return false;
    }
    stream.next_in = bytes;
    stream.avail_in = size;
    stream.next_out = section->data;
    stream.avail_out = section->len;
    return lzma_code(&stream, LZMA_FINISH) == LZMA_STREAM_END &&
           !stream.avail_in && !stream.avail_out;
}

static bool decompress_zstd(HmigCompressor *compressor, HmigBuffer *section,
                            const uint8_t *bytes, size_t size)
{
    if (!compressor->zstd_dctx) {
        reset_workspace(compressor);
        compressor->zstd_dctx = ZSTD_initStaticDCtx(
            compressor->workspace.data, compressor->workspace.capacity);
    }
    return ZSTD_decompressDCtx(compressor->zstd_dctx, section->data,
                               section->len, bytes, size) == section->len;
}

bool hmig_decompress_section(HmigCompressor *compressor, HmigBuffer *section,
                             HmigReader *payload)
{
    uint64_t header = hmig_get_varint(payload), size = header / 2;
    const uint8_t *bytes;
    uint32_t compressed_size;

    if (!size || size > section->capacity) {
        return !header;
    }
    bytes = hmig_get_bytes(payload, sizeof(compressed_size));
    if (!bytes) {
        return false;
    }
    memcpy(&compressed_size, bytes, sizeof(compressed_size));
    bytes = hmig_get_bytes(payload, compressed_size);
    section->len = size;
    return bytes && (header % 2 ? decompress_lzma : decompress_zstd)(
                        compressor, section, bytes, compressed_size);
}
