/*
 * References to blocks of disks and images, and their digests
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/references/reference.h"

#include <nettle/sha2.h>
#include <stdlib.h>

static constexpr size_t GROUP_LENGTH_MAX = 32;

static int compare_references(const void *left, const void *right)
{
    const HmigReference *a = left, *b = right;

    return a->is_ungrouped - b->is_ungrouped
               ?: a->layer_id - b->layer_id
               ?: (a->sector > b->sector) - (a->sector < b->sector)
               ?: (int)a->index - (int)b->index;
}

void hmig_references_sort(HmigReference *references, size_t count)
{
    if (count) {
        qsort(references, count, sizeof(*references), compare_references);
    }
}

size_t hmig_references_digest_group(const HmigReference *references,
                                    size_t count,
                                    uint8_t digest[HMIG_DIGEST_SIZE])
{
    struct sha256_ctx context;
    size_t length = 0;

    sha256_init(&context);
    do {
        sha256_update(&context, GUESTMEM_PAGE_SIZE,
                      references[length++].content);
    } while (length < MIN(count, GROUP_LENGTH_MAX) &&
             !references[length].is_ungrouped &&
             references[length].layer_id == references->layer_id);
    sha256_digest(&context, HMIG_DIGEST_SIZE, digest);
    return length;
}
