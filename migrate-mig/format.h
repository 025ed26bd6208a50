/*
 * Wire format of the stream and its replies; see docs/mig-stream.md
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_FORMAT_H
#define MIGRATE_MIG_FORMAT_H

#include "guestmem/view.h"
#include "util/error.h"

/* These structures are the wire format, which is little-endian. */
G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

#define HMIG_VERSION 1
#define HMIG_PING (0x4d694700 | HMIG_VERSION) /* "MiG" */

/* An optional ping before HMIG_PING, with the MiB of resident RAM added */
#define HMIG_PING_RESIDENT 0x4e000000
#define HMIG_PING_RESIDENT_MASK 0x00ffffff

#define HMIG_PAGE_WORDS (GUESTMEM_PAGE_SIZE / sizeof(uint64_t))
#define HMIG_NO_INDEX UINT32_MAX /* no page, no slot */
#define HMIG_PAGES_MAX (1U << 31)

#define HMIG_HISTORY_MIN (16ULL << 20)
#define HMIG_HISTORY_MAX (64ULL << 30)
#define HMIG_SLOTS_MIN 3072
/* A slot's tag is the low 30 bits of its number. */
#define HMIG_SLOT_TAG_MASK ((1U << 30) - 1)

#define HMIG_FRAGMENT_HEADER_SIZE 12 /* the RAM flag and the size */
#define HMIG_FRAGMENT_SIZE_MAX 65536
#define HMIG_CHUNK_PAGES 64 /* pages in one call of the encoder */
/* No further chunk is added to a batch that has reached this size. */
#define HMIG_BATCH_SIZE (4 << 20)
#define HMIG_BATCH_OPS 32768
#define HMIG_BATCH_SLOTS 4096

/* References are addressed in sectors; an image's page n is at sector 8 n. */
#define HMIG_SECTOR_SIZE 512
#define HMIG_PAGE_SECTORS (GUESTMEM_PAGE_SIZE / HMIG_SECTOR_SIZE)
#define HMIG_SECTOR_BITS 36
#define HMIG_REFERENCE_SOURCES_MAX 32

/*
 * Each reference source has two layer IDs, base and writable.  A digest never
 * covers both, so a stale block in the writable layer does not cause the
 * rejection of blocks in the base layer.
 */
#define HMIG_LAYER_COUNT (2 * HMIG_REFERENCE_SOURCES_MAX)
#define HMIG_LAYER_ID(source_index, is_writable) \
    ((source_index) * 2 + (is_writable))
#define HMIG_LAYER_SOURCE_INDEX(layer_id) ((layer_id) / 2)

#define HMIG_DAMAGED_PREFIX "the MiG stream is damaged: "

/* These set @error, and evaluate to false. */
#define hmig_fail_damaged(error, ...) \
    halite_fail(error, HALITE_ERROR_DAMAGED, HMIG_DAMAGED_PREFIX __VA_ARGS__)
#define hmig_fail_damaged_reply(error, ...)  \
    halite_fail(error, HALITE_ERROR_DAMAGED, \
                "the destination's reply to MiG is damaged: " __VA_ARGS__)

typedef enum HmigFrameType {
    HMIG_FRAME_HELLO = 1,
    HMIG_FRAME_BATCH,
    HMIG_FRAME_END,
} HmigFrameType;

typedef struct HmigFrame {
    uint32_t size;          /* of the whole frame */
    uint32_t inverted_size; /* ~size */
    uint64_t checksum;
    uint8_t payload[]; /* starts with the type */
} HmigFrame;

typedef struct __attribute__((packed)) HmigHello {
    uint8_t type;
    uint32_t page_count;
    uint32_t slot_count;
    uint64_t seed;
} HmigHello;

typedef enum HmigSection {
    HMIG_SECTION_OPS,
    HMIG_SECTION_PAGES,
    HMIG_SECTION_DISTANCES,
    HMIG_SECTION_SECTORS,
    HMIG_SECTION_DIGESTS,
    HMIG_SECTION_MASKS,
    HMIG_SECTION_WORDS,
    HMIG_SECTION_LENGTHS,
    HMIG_SECTION_POSITIONS,
    HMIG_SECTION_LITERALS,
    HMIG_SECTION_COUNT,
} HmigSection;

typedef enum HmigOp {
    HMIG_OP_ZERO,
    HMIG_OP_DUPLICATE,
    HMIG_OP_DELTA,
    HMIG_OP_MATCHES,
    HMIG_OP_LITERAL,
    HMIG_OP_STRIDED,
    /* The layer ID is added to each of these. */
    HMIG_OP_REFERENCE = HMIG_LAYER_COUNT,
    HMIG_OP_UNGROUPED_REFERENCE = 2 * HMIG_LAYER_COUNT,
    HMIG_OP_PREFILL = 3 * HMIG_LAYER_COUNT,
} HmigOp;

#define HMIG_REPLY_MAX 512

typedef enum HmigReplyType {
    HMIG_REPLY_OFFER = 1,
    HMIG_REPLY_ACCEPT,
    HMIG_REPLY_RECEIVED,
    HMIG_REPLY_REJECTED,
    HMIG_REPLY_DECODED,
    HMIG_REPLY_FAILED,
} HmigReplyType;

typedef struct __attribute__((packed)) HmigOffer {
    uint8_t is_image;
    uint64_t name_hash; /* a hash of the device's id, or of the image's name */
    uint64_t image_id;  /* the ID in the image's header */
} HmigOffer;

typedef struct __attribute__((packed)) HmigRejection {
    uint32_t page;
    uint32_t slot;    /* its tag */
    uint8_t layer_id; /* HMIG_LAYER_COUNT unless the op is a reference */
} HmigRejection;

typedef struct __attribute__((packed)) HmigReply {
    uint8_t type;
    union __attribute__((packed)) {
        HmigOffer offer;
        uint64_t count; /* history size, bytes received, or frames decoded */
        HmigRejection rejections[(HMIG_REPLY_MAX - 1) / sizeof(HmigRejection)];
        char message[HMIG_REPLY_MAX - 1];
    };
} HmigReply;

#define HMIG_REPLY_SIZE(member) (1 + sizeof(((HmigReply *)NULL)->member))

/*
 * Write the header of @frame, whose total size is @size.  The checksum is
 * seeded with @frame_number, which detects lost and reordered frames.
 */
void hmig_frame_finalize(void *frame, size_t size, uint64_t frame_number);
[[nodiscard]] bool hmig_frame_verify(const HmigFrame *frame,
                                     uint64_t frame_number, GError **error);

/* Return the text of a HMIG_REPLY_FAILED of @size bytes, made safe to print. */
char *hmig_reply_get_message(const HmigReply *reply, size_t size);

/* Return the size of these pages in a stock, uncompressed stream. */
static inline uint64_t hmig_get_stock_bytes(uint64_t zero_page_count,
                                            uint64_t nonzero_page_count)
{
    return zero_page_count * (8 + 1) +
           nonzero_page_count * (8 + GUESTMEM_PAGE_SIZE);
}

uint64_t hmig_hash_page(const void *content, uint64_t seed);

/* Add a page to the checksum that verifies the decoded pages of a batch. */
static inline uint64_t hmig_content_checksum_add(uint64_t checksum,
                                                 uint32_t page, uint64_t hash)
{
    return (checksum + page) * 0x9e3779b97f4a7c15 + hash;
}

#endif
