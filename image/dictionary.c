/*
 * Train a zstd dictionary on samples of RAM, to compress small blocks better
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/dictionary.h"

#include <string.h>

#define ZDICT_STATIC_LINKING_ONLY /* for a trainer that does not search */
#include <zdict.h>

#include "image/page-order.h"
#include "util/bitmap.h"
#include "util/buffer.h"

static constexpr size_t DICTIONARY_SIZE = 32768;
static constexpr unsigned PROBE_COUNT = 8192; /* most may be zero pages */
static constexpr unsigned SAMPLE_COUNT = 384;

static GArray *find_sample_candidates(const GuestmemRamMap *ram_map,
                                      const uint64_t *page_bitmap)
{
    uint64_t stride =
        halite_bitmap_count(page_bitmap, ram_map->end_page) / PROBE_COUNT + 1;
    GArray *candidates = halite_order_new();
    uint64_t skip_count = 0;

    HALITE_FOREACH_BIT(page, page_bitmap, 0, ram_map->end_page) {
        if (skip_count--) {
            continue;
        }
        skip_count = stride - 1;
        if (!guestmem_page_is_uniform(
                guestmem_ram_map_get_host(ram_map, page))) {
            halite_order_add(candidates, page);
        }
    }
    return candidates;
}

/*
 * Remove the entropy tables and keep only the content.  RAM is too varied for
 * one set of tables, and zstd's fast levels use them without checking that they
 * suit the input.
 */
static void strip_header(HaliteDictionary *dictionary)
{
    size_t header_size =
        ZDICT_getDictHeaderSize(dictionary->data, dictionary->size);

    dictionary->size -= MIN(header_size, dictionary->size);
    if (dictionary->size) {
        memmove(dictionary->data, dictionary->data + header_size,
                dictionary->size);
        /* The guest must not be able to start it with zstd's magic number. */
        dictionary->data[0] = 0;
    }
}

/* Return false if too few pages in @page_bitmap are non-uniform. */
static bool copy_samples(uint8_t *samples, const GuestmemRamMap *ram_map,
                         const uint64_t *page_bitmap)
{
    GUESTMEM_RAM_MAP_READ_GUARD(ram_map);
    g_autoptr(GArray) candidates = find_sample_candidates(ram_map, page_bitmap);

    if (candidates->len < SAMPLE_COUNT) {
        return false;
    }
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        uint32_t page = halite_order_get_page(candidates, i * candidates->len /
                                                              SAMPLE_COUNT);

        memcpy(samples + i * GUESTMEM_PAGE_SIZE,
               guestmem_ram_map_get_host(ram_map, page), GUESTMEM_PAGE_SIZE);
    }
    return true;
}

HaliteDictionary *halite_dictionary_new(size_t capacity)
{
    return halite_buffer_new(sizeof(HaliteDictionary) + capacity);
}

HaliteDictionary *halite_dictionary_train(HaliteCodecId codec,
                                          const GuestmemRamMap *ram_map,
                                          const uint64_t *page_bitmap)
{
    const ZDICT_fastCover_params_t parameters = {
        .k = 1024, .d = 8, .f = 18, .accel = 2, .zParams.compressionLevel = 1
    };
    HaliteDictionary *dictionary = halite_dictionary_new(DICTIONARY_SIZE);
    g_autoptr(HaliteBuffer) samples =
        halite_buffer_new(SAMPLE_COUNT * GUESTMEM_PAGE_SIZE);
    size_t sizes[SAMPLE_COUNT] = { [0 ... SAMPLE_COUNT - 1] =
                                       GUESTMEM_PAGE_SIZE },
           size;

    if ((codec != HALITE_CODEC_ID_ZSTD && codec != HALITE_CODEC_ID_AUTO) ||
        !copy_samples(samples, ram_map, page_bitmap)) {
        return dictionary;
    }
    size = ZDICT_trainFromBuffer_fastCover(dictionary->data, DICTIONARY_SIZE,
                                           samples, sizes, SAMPLE_COUNT,
                                           parameters);
    if (!ZDICT_isError(size)) {
        dictionary->size = size;
        strip_header(dictionary);
    }
    return dictionary;
}
