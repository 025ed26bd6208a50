/*
 * The image's header and records
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/format.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "image/codec.h"

static_assert(sizeof(HaliteHeader) == 48 && sizeof(HaliteRecord) == 16);

static uint64_t compute_header_checksum(const HaliteHeader *header)
{
    return XXH3_64bits(header, offsetof(HaliteHeader, checksum));
}

void halite_header_init(HaliteHeader *header, uint32_t codec)
{
    *header = (HaliteHeader){
        .version = HALITE_VERSION,
        .codec = codec,
        .id = (uint64_t)g_random_int() << 32 | g_random_int(),
    };
    memcpy(header->magic, HALITE_MAGIC, sizeof(header->magic));
    header->checksum = compute_header_checksum(header);
}

bool halite_header_check(const HaliteHeader *header, GError **error)
{
    if (memcmp(header->magic, HALITE_MAGIC, HALITE_MAGIC_SIZE) != 0) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "not a Halite image%s",
                           memcmp(header->magic, "QEVM", 4) != 0
                               ? ""
                               : ": this is a stock QEMU migration stream");
    }
    if (header->checksum != compute_header_checksum(header)) {
        return halite_fail_damaged(error,
                                   "wrong checksum in the header: 0x%016" PRIx64
                                   " stored, 0x%016" PRIx64 " computed",
                                   header->checksum,
                                   compute_header_checksum(header));
    }
    if (!header->version || header->version > HALITE_VERSION) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "the image has format version %u and this Halite "
                           "reads versions 1 to %u: use a newer Halite",
                           header->version, HALITE_VERSION);
    }
    if (header->incompatible_features) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "the image needs unknown features 0x%" PRIx64
                           ": use a newer Halite",
                           header->incompatible_features);
    }
    if (header->codec >= HALITE_CODEC_COUNT) {
        return halite_fail(
            error, HALITE_ERROR_UNSUPPORTED,
            "the image uses unknown codec %u: use a newer Halite",
            header->codec);
    }
    return true;
}

static uint64_t compute_record_checksum(const HaliteRecord *record,
                                        const HaliteHeader *header,
                                        uint64_t offset)
{
    size_t checksum_size = sizeof(record->checksum);

    return XXH3_64bits_withSeed((const uint8_t *)record + checksum_size,
                                record->length - checksum_size,
                                header->id + offset);
}

void halite_record_set_checksum(HaliteRecord *record,
                                const HaliteHeader *header, uint64_t offset)
{
    record->checksum = compute_record_checksum(record, header, offset);
}

bool halite_record_check(const HaliteRecord *record, size_t length,
                         const HaliteHeader *header, uint64_t offset,
                         GError **error)
{
    uint64_t checksum;

    if (record->length != length) {
        return halite_fail_damaged(
            error,
            "wrong checksum in the record at byte %" PRIu64
            ": its length is %" PRIu32 ", expected %zu",
            offset, record->length, length);
    }
    checksum = compute_record_checksum(record, header, offset);
    if (record->checksum != checksum) {
        return halite_fail_damaged(
            error,
            "wrong checksum in the record at byte %" PRIu64 ": 0x%016" PRIx64
            " stored, 0x%016" PRIx64 " computed",
            offset, record->checksum, checksum);
    }
    return true;
}

const char *halite_tier_get_name(HaliteTier tier)
{
    static const char *const names[HALITE_TIER_COUNT] = {
        "device", "resume", "traced", "recent", "mapped", "physical",
    };

    return names[tier];
}
