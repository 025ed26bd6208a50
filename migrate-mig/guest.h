/*
 * The codec's interface to guest RAM and to the reference sources
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_GUEST_H
#define MIGRATE_MIG_GUEST_H

#include "migrate-mig/references/reference.h"

typedef struct HmigLocation {
    uint8_t layer_id;
    uint64_t sector;
} HmigLocation;

/* Access to one end's guest RAM, and to the offered disks and images */
typedef struct HmigGuest {
    uint32_t page_count;
    uint8_t *(*get_host_address)(void *opaque, uint32_t page);
    HmigReadFn *read_references;
    /* Destination only: @page was verified to equal the data at @location. */
    void (*record_location)(void *opaque, uint32_t page, HmigLocation location);
    void *opaque;
    uint32_t image_mask; /* bit n is set if reference source n is an image */
    /*
     * Optional: return how many pages, starting at @page, are a hole in the
     * RAM's backing file, and therefore zero.  Reading them would allocate
     * memory.
     */
    uint32_t (*count_holes)(void *opaque, uint32_t page);
} HmigGuest;

/*
 * The most recently found hole.  Zero the cache whenever the guest may have
 * written to RAM since.
 */
typedef struct HmigHoleCache {
    uint32_t first_page, page_count;
} HmigHoleCache;

static inline bool hmig_guest_is_hole(const HmigGuest *guest,
                                      HmigHoleCache *cache, uint32_t page)
{
    if (guest->count_holes && page - cache->first_page >= cache->page_count) {
        *cache =
            (HmigHoleCache){ page, guest->count_holes(guest->opaque, page) };
    }
    return page - cache->first_page < cache->page_count;
}

#endif
