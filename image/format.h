/*
 * The image's header and records, as docs/image-format.md specifies them
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_FORMAT_H
#define IMAGE_FORMAT_H

#include "guestmem/view.h"
#include "util/error.h"

/* These structures have the byte layout of the file. */
G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

#define HALITE_MAGIC "\x89HALITE\n"
#define HALITE_MAGIC_SIZE 8
#define HALITE_VERSION 2 /* that is written; all from 1 on are read */

/* A memory block is the unit of compression. */
#define HALITE_MEMORY_BLOCK_PAGES 2
#define HALITE_MEMORY_BLOCK_SIZE \
    (HALITE_MEMORY_BLOCK_PAGES * GUESTMEM_PAGE_SIZE)
#define HALITE_RECORD_SIZE_MAX 65536
/* Uncompressed bytes of a part in one record */
#define HALITE_PART_RECORD_MAX 61440
#define HALITE_STATE_SIZE_MAX \
    ((size_t)4 << 30) /* setup, late pages or devices */

typedef struct HaliteHeader {
    char magic[HALITE_MAGIC_SIZE];
    uint32_t version;
    uint32_t codec;
    uint64_t incompatible_features;
    uint64_t compatible_features;
    uint64_t id;
    uint64_t checksum;
} HaliteHeader;

typedef enum HaliteRecordType {
    HALITE_RECORD_LAYOUT = 1,
    HALITE_RECORD_SETUP,
    HALITE_RECORD_DICTIONARY,
    HALITE_RECORD_BLOCK,
    HALITE_RECORD_LATE,
    HALITE_RECORD_DEVICES,
    HALITE_RECORD_INDEX,
    HALITE_RECORD_END,
} HaliteRecordType;

/* The criterion that determined a locality block's position in the image */
typedef enum HaliteTier {
    HALITE_TIER_DEVICE,
    HALITE_TIER_RESUME,
    HALITE_TIER_TRACED,
    HALITE_TIER_RECENT,
    HALITE_TIER_MAPPED,
    HALITE_TIER_PHYSICAL,
    HALITE_TIER_COUNT,
} HaliteTier;

typedef struct __attribute__((packed)) HaliteRecord {
    uint64_t checksum;
    uint32_t length; /* of the whole record */
    uint8_t type;
    uint8_t detail; /* a block's tier; 1 on the last record of a part */
    uint16_t count; /* memory blocks; a part's uncompressed bytes */
    uint8_t payload[];
} HaliteRecord;

#define HALITE_END_RECORD_SIZE (sizeof(HaliteRecord) + sizeof(uint64_t))

void halite_header_init(HaliteHeader *header, uint32_t codec);
[[nodiscard]] bool halite_header_check(const HaliteHeader *header,
                                       GError **error);

/* The checksum also covers the image's id and the record's @offset. */
void halite_record_set_checksum(HaliteRecord *record,
                                const HaliteHeader *header, uint64_t offset);

/* @record must have @length readable bytes, and at least its fixed fields. */
[[nodiscard]] bool halite_record_check(const HaliteRecord *record,
                                       size_t length,
                                       const HaliteHeader *header,
                                       uint64_t offset, GError **error);

const char *halite_tier_get_name(HaliteTier tier);

#endif
