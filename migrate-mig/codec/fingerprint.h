/*
 * Content-defined fingerprints within a page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_FINGERPRINT_H
#define MIGRATE_MIG_CODEC_FINGERPRINT_H

#include "migrate-mig/format.h"

#define HMIG_FINGERPRINT_SIZE 24    /* bytes that one fingerprint hashes */
#define HMIG_FINGERPRINT_GAP_MIN 16 /* bytes between two offsets */

/*
 * The mean distance between fingerprints, in bytes.  An offset that meets the
 * sparse criterion also meets the dense one.
 */
typedef enum HmigSpacing {
    HMIG_SPACING_DENSE = 64,
    HMIG_SPACING_SPARSE = 1024,
} HmigSpacing;

typedef struct HmigFingerprints {
    unsigned count;
    uint16_t offsets[GUESTMEM_PAGE_SIZE / HMIG_FINGERPRINT_GAP_MIN];
    uint64_t hashes[GUESTMEM_PAGE_SIZE / HMIG_FINGERPRINT_GAP_MIN];
} HmigFingerprints;

/* Equal bytes yield equal fingerprints, at any offset in a page. */
void hmig_fingerprints_find(HmigFingerprints *fingerprints, const uint8_t *page,
                            HmigSpacing spacing);

#endif
