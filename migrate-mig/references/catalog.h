/*
 * Index from page content to its location in the reference sources
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_REFERENCES_CATALOG_H
#define MIGRATE_MIG_REFERENCES_CATALOG_H

#include "migrate-mig/codec/fingerprint.h"
#include "migrate-mig/guest.h"
#include "migrate-mig/hash-table.h"

/*
 * Any threads may add and look up concurrently.  A result can be a false
 * positive.
 */
typedef struct HmigCatalog {
    HmigHashTable page_index;       /* page hash -> location */
    HmigHashTable similarity_index; /* sparse fingerprint -> location */
    uint64_t seed;                  /* of the stream's page hashes */
} HmigCatalog;

/* Return the bytes allocated for each page of capacity. */
size_t hmig_catalog_get_entry_size(void);

/* The capacity is approximately @page_count pages. */
[[nodiscard]] bool hmig_catalog_init(HmigCatalog *catalog, uint64_t page_count,
                                     GError **error);
void hmig_catalog_clear(HmigCatalog *catalog);

/*
 * Without @index_similarity, which costs CPU time, only
 * hmig_catalog_find_page() finds the page.
 */
void hmig_catalog_add(HmigCatalog *catalog, HmigLocation location,
                      const uint8_t *content, bool index_similarity);

void hmig_catalog_prefetch(const HmigCatalog *catalog, uint64_t hash);

/* Look up a result of hmig_hash_page(), or the hash of a sparse fingerprint. */
bool hmig_catalog_find_page(const HmigCatalog *catalog, uint64_t hash,
                            HmigLocation *location);
bool hmig_catalog_find_similar(const HmigCatalog *catalog, uint64_t hash,
                               HmigLocation *location);

#endif
