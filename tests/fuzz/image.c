/*
 * Fuzz target: an image, with its checksums recomputed
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include <xxhash.h>

#include "image/scan.h"
#include "tests/unit/image/fixture.h"

void fuzz_generate_seeds(void)
{
    for (HaliteCodecId codec = 0; codec < HALITE_CODEC_COUNT; codec++) {
        g_autoptr(TestImage) image = fixture_create_image(3, codec);

        fuzz_add_seed(image->bytes->str, image->bytes->len);
    }
}

static void recompute_checksums(uint8_t *image, size_t size)
{
    HaliteHeader *header = (HaliteHeader *)image;
    HaliteRecord *record;

    header->checksum = XXH3_64bits(header, offsetof(HaliteHeader, checksum));
    for (size_t offset = sizeof(*header); offset + sizeof(*record) <= size;
         offset += record->length) {
        record = (HaliteRecord *)(image + offset);
        if (record->length < sizeof(*record) ||
            record->length > size - offset) {
            break;
        }
        halite_record_set_checksum(record, header, offset);
    }
}

static bool check_page(void *opaque, uint32_t slot, uint32_t page,
                       const uint8_t *content, GError **error)
{
    g_assert(guestmem_ram_map_find_by_page(opaque, page));
    return true;
}

/* The loaders rely on these invariants without checking them. */
static void check_index(const HaliteIndex *index, const GuestmemRamMap *ram_map)
{
    for (uint32_t slot = 0; slot < index->slots->len; slot++) {
        g_assert(guestmem_ram_map_find_by_page(
            ram_map, halite_index_get_page(index, slot)));
        g_assert(halite_index_find_block(index, slot) < index->blocks->len);
    }
    for (uint32_t i = 0; i < index->duplicates->len; i++) {
        const HaliteDuplicate *duplicate = halite_index_get_duplicate(index, i);

        g_assert(duplicate->slot < index->slots->len &&
                 guestmem_ram_map_find_by_page(ram_map, duplicate->page));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree uint8_t *image = g_memdup2(data, size);
    g_autoptr(HaliteIndex) tail_index = nullptr, scanned_index = nullptr;
    g_autoptr(GError) error = nullptr;
    HaliteProgress progress = { 0 };
    HaliteReader *reader;

    if (size >= sizeof(HaliteHeader)) {
        recompute_checksums(image, size);
    }
    reader = fixture_reader_new(image, size);
    if (halite_reader_read_head(reader, &error)) {
        GuestmemRamMap *ram_map = reader->machine.ram_map;

        if ((tail_index = halite_reader_seek_tail(reader, nullptr))) {
            check_index(tail_index, ram_map);
        }
        scanned_index = halite_scan_blocking(reader, check_page, ram_map,
                                             &progress, &error);
    }
    g_assert(!scanned_index != !error);
    fixture_reader_free(reader);
    return 0;
}
