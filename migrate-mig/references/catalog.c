/*
 * Index from page content to its location in the reference sources
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/references/catalog.h"

#include "guestmem/host-memory.h"

/* The similarity index has at most this many fingerprints of a page. */
static constexpr unsigned FINGERPRINTS_PER_PAGE = 4;
/* Each page uses two entries of the page index, at a load factor of 1/3. */
static constexpr unsigned ENTRIES_PER_PAGE = 6;

static_assert((uint64_t)HMIG_LAYER_COUNT << HMIG_SECTOR_BITS ==
              HMIG_HASH_TABLE_VALUE_MASK + 1);

size_t hmig_catalog_get_entry_size(void)
{
    return (ENTRIES_PER_PAGE + FINGERPRINTS_PER_PAGE) * sizeof(uint64_t);
}

bool hmig_catalog_init(HmigCatalog *catalog, uint64_t page_count,
                       GError **error)
{
    *catalog = (HmigCatalog){
        .seed = (uint64_t)g_random_int() << 32 | g_random_int(),
    };
    return hmig_hash_table_init(&catalog->page_index,
                                ENTRIES_PER_PAGE * page_count, error) &&
           hmig_hash_table_init(&catalog->similarity_index,
                                FINGERPRINTS_PER_PAGE * page_count, error);
}

void hmig_catalog_clear(HmigCatalog *catalog)
{
    hmig_hash_table_clear(&catalog->page_index);
    hmig_hash_table_clear(&catalog->similarity_index);
}

static uint64_t encode_location(HmigLocation location)
{
    return location.sector * HMIG_LAYER_COUNT + location.layer_id;
}

/*
 * Each page has a second entry.  With only one, a false positive would occur
 * every few migrations, and cause the rejection of a whole group.
 */
static uint64_t get_secondary_hash(uint64_t hash)
{
    return GUINT64_SWAP_LE_BE(hash * 0x9e3779b97f4a7c15);
}

void hmig_catalog_prefetch(const HmigCatalog *catalog, uint64_t hash)
{
    hmig_hash_table_prefetch(&catalog->page_index, hash);
    hmig_hash_table_prefetch(&catalog->page_index, get_secondary_hash(hash));
}

void hmig_catalog_add(HmigCatalog *catalog, HmigLocation location,
                      const uint8_t *content, bool index_similarity)
{
    uint64_t value = encode_location(location);
    uint64_t hash;
    HmigFingerprints fingerprints;

    if (location.sector >> HMIG_SECTOR_BITS || guestmem_page_is_zero(content)) {
        return;
    }
    hash = hmig_hash_page(content, catalog->seed);
    hmig_catalog_prefetch(catalog, hash);
    fingerprints.count = 0;
    if (index_similarity) {
        hmig_fingerprints_find(&fingerprints, content, HMIG_SPACING_SPARSE);
    }
    for (unsigned i = 0; i < MIN(fingerprints.count, FINGERPRINTS_PER_PAGE);
         i++) {
        hmig_hash_table_prefetch(&catalog->similarity_index,
                                 fingerprints.hashes[i]);
    }
    /* Keep the first location: callers add the most reliable sources first. */
    if (hmig_catalog_find_page(catalog, hash, &location)) {
        return;
    }
    hmig_hash_table_put(&catalog->page_index, hash, value);
    hmig_hash_table_put(&catalog->page_index, get_secondary_hash(hash), value);
    for (unsigned i = 0; i < MIN(fingerprints.count, FINGERPRINTS_PER_PAGE);
         i++) {
        hmig_hash_table_put(&catalog->similarity_index, fingerprints.hashes[i],
                            value);
    }
}

static bool find_location(const HmigHashTable *table, uint64_t hash,
                          HmigLocation *location)
{
    uint64_t value = hmig_hash_table_get(table, hash);

    *location =
        (HmigLocation){ value % HMIG_LAYER_COUNT, value / HMIG_LAYER_COUNT };
    return value != HMIG_HASH_TABLE_MISS;
}

bool hmig_catalog_find_page(const HmigCatalog *catalog, uint64_t hash,
                            HmigLocation *location)
{
    return find_location(&catalog->page_index, hash, location) &&
           hmig_hash_table_get(&catalog->page_index,
                               get_secondary_hash(hash)) ==
               encode_location(*location);
}

bool hmig_catalog_find_similar(const HmigCatalog *catalog, uint64_t hash,
                               HmigLocation *location)
{
    return find_location(&catalog->similarity_index, hash, location);
}
