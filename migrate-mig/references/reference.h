/*
 * References to blocks of disks and images, and their digests
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_REFERENCES_REFERENCE_H
#define MIGRATE_MIG_REFERENCES_REFERENCE_H

#include "migrate-mig/format.h"

#define HMIG_DIGEST_SIZE 32 /* SHA-256 */

typedef struct HmigReference {
    uint64_t sector;
    uint8_t *content;
    uint32_t index; /* its position before sorting */
    uint8_t layer_id;
    bool is_ungrouped; /* verified by a digest of its own */
    bool is_read;
} HmigReference;

/*
 * Read one page into @content for each of the sorted @references, and record in
 * each whether the read succeeded.  The layer IDs and sectors are untrusted.
 */
typedef void HmigReadFn(void *opaque, HmigReference *references, size_t count);

void hmig_references_sort(HmigReference *references, size_t count);

/*
 * Compute the @digest of the first group in the sorted @references.  Return the
 * number of references in that group.
 */
size_t hmig_references_digest_group(const HmigReference *references,
                                    size_t count,
                                    uint8_t digest[HMIG_DIGEST_SIZE]);

#endif
