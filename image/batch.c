/*
 * A batch of pages, which one thread deduplicates and compresses
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/batch.h"

#include <string.h>

#include "image/trace-hooks.h"

/*
 * A save ends soonest if neither the sink nor the CPUs are idle.  So the codec
 * "auto" follows the output's backlog: it spends more CPU time on a batch while
 * the sink is behind, and less while the sink is about to run out of data. With
 * CPU time to spare, the backlog stays high and all is zstd.
 */
static constexpr unsigned ZSTD_BACKLOG_PERCENT = 60;
static constexpr unsigned LZ4_BACKLOG_PERCENT = 25;
/* A cache, in a disk or behind a pipe, makes a slow sink look idle. */
static constexpr unsigned LZ4_UNSYNCED_PERCENT = 50;

/* A restore reads these bytes first, so they hold as many pages as possible. */
static constexpr uint64_t ZSTD_PREFIX_SIZE = 4 << 20;

struct HaliteBatchEncoder {
    const GuestmemRamMap *ram_map;
    const HaliteSink *sink;
    HaliteDedup *dedup;
    const HaliteOutput *output;
    HaliteCompressor *compressor, *lz4_compressor;
};

HaliteBatchEncoder *halite_batch_encoder_new(const HaliteMachineState *machine,
                                             const HaliteSink *sink,
                                             HaliteDedup *dedup,
                                             const HaliteOutput *output)
{
    HaliteBatchEncoder *encoder = g_new(HaliteBatchEncoder, 1);

    *encoder = (HaliteBatchEncoder){
        .ram_map = machine->ram_map,
        .sink = sink,
        .dedup = dedup,
        .output = output,
        .compressor = halite_compressor_new(sink->codec, sink->level,
                                            machine->dictionary),
        .lz4_compressor =
            halite_compressor_new(HALITE_CODEC_ID_LZ4, 1, nullptr),
    };
    return encoder;
}

void halite_batch_encoder_free(HaliteBatchEncoder *encoder)
{
    halite_compressor_free(encoder->compressor);
    halite_compressor_free(encoder->lz4_compressor);
    g_free(encoder);
}

/* Return NULL to store the batch uncompressed. */
static HaliteCompressor *select_compressor(const HaliteBatchEncoder *encoder,
                                           HaliteTier tier)
{
    const HaliteSink *sink = encoder->sink;
    unsigned backlog = halite_output_get_backlog(encoder->output);

    if (sink->codec != HALITE_CODEC_ID_AUTO || sink->level > 1 ||
        tier <= HALITE_TIER_TRACED || backlog >= ZSTD_BACKLOG_PERCENT ||
        halite_output_get_offset(encoder->output) < ZSTD_PREFIX_SIZE) {
        return encoder->compressor;
    }
    if (backlog >= LZ4_BACKLOG_PERCENT ||
        halite_output_get_unsynced(encoder->output) >= LZ4_UNSYNCED_PERCENT ||
        !sink->sync_cb) {
        return encoder->lz4_compressor;
    }
    return nullptr;
}

static void group_originals(HaliteBatch *batch)
{
    HaliteMemoryBlock *last = nullptr;

    batch->memory_block_count = 0;
    for (unsigned i = 0; i < batch->page_count; i++) {
        uint32_t page = batch->pages[i].page;

        if (batch->pages[i].original != page) {
            continue;
        }
        if (last && page % HALITE_MEMORY_BLOCK_PAGES &&
            page == last->first_page + 1) {
            last->page_count++;
        } else {
            last = &batch->memory_blocks[batch->memory_block_count++];
            *last = (HaliteMemoryBlock){ .first_page = page, .page_count = 1 };
        }
    }
}

static void copy_memory_block(uint8_t *content, const GuestmemRamMap *ram_map,
                              const HaliteMemoryBlock *memory_block)
{
    GUESTMEM_RAM_MAP_READ_GUARD(ram_map);

    for (unsigned i = 0; i < memory_block->page_count; i++) {
        memcpy(content + i * GUESTMEM_PAGE_SIZE,
               guestmem_ram_map_get_host(ram_map, memory_block->first_page + i),
               GUESTMEM_PAGE_SIZE);
    }
}

void halite_batch_encode_blocking(HaliteBatchEncoder *encoder,
                                  HaliteBatch *batch)
{
    uint8_t *compressed = batch->compressed;
    HaliteCompressor *compressor;

    halite_dedup_find_blocking(encoder->dedup, batch->sequence, batch->pages,
                               batch->page_count);
    group_originals(batch);
    compressor = select_compressor(encoder, batch->tier);
    for (unsigned i = 0; i < batch->memory_block_count; i++) {
        HaliteMemoryBlock *memory_block = &batch->memory_blocks[i];
        size_t size = memory_block->page_count * GUESTMEM_PAGE_SIZE;

        /* Compress a copy: changing input can make a codec's output invalid. */
        copy_memory_block(compressor ? batch->content : compressed,
                          encoder->ram_map, memory_block);
        memory_block->is_lz4 = compressor == encoder->lz4_compressor;
        memory_block->compressed = compressed;
        memory_block->compressed_size =
            compressor
                ? halite_compress(compressor, compressed, batch->content, size)
                : size;
        compressed += memory_block->compressed_size;
    }
    trace_halite_image_batch_encoded(
        batch->sequence,
        !compressor                         ? "none"
        : compressor == encoder->compressor ? "default"
                                            : "lz4",
        batch->page_count, compressed - batch->compressed);
}
