/*
 * Select the dirty pages to send, and their order
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_PAGE_SELECTOR_H
#define MIGRATE_MIG_QEMU_PAGE_SELECTOR_H

#include "migrate-mig/guest.h"
#include "migrate-mig/qemu/ram-map.h"

/* The first round sends these in order: similar pages compress together. */
typedef enum HmigGroup {
    HMIG_GROUP_KERNEL,
    HMIG_GROUP_SLAB,
    HMIG_GROUP_MEMMAP,
    HMIG_GROUP_FREE,
    /* These two depend on the search for references, and are interleaved. */
    HMIG_GROUP_FILES,
    HMIG_GROUP_PROCESSES,
    HMIG_GROUP_ALL, /* later rounds */
} HmigGroup;

/* For the migration thread, unless noted. */
typedef struct HmigPageSelector {
    const GuestmemRamMap *ram_map;
    HmigGuest guest;
    HmigHoleCache hole_cache; /* a stale entry only causes a page to be sent */
    bool drops_free_pages, uses_groups;
    uint8_t *groups;               /* for each page, during the first round */
    unsigned long *free_bitmap;    /* free in the latest scan */
    unsigned long *skipped_bitmap; /* dropped as free; sent if no longer free */
    unsigned long *hinted_bitmap;  /* reported by the balloon, not sent since */
    char *scan_failure; /* of the latest scan, or NULL; under the BQL */
    HmigGroup group;    /* the first that is not finished */
    uint32_t next_page[HMIG_GROUP_ALL + 1];
    GArray *process_pages; /* uint32_t: sent first in their group */
    uint32_t next_process_index;
} HmigPageSelector;

/* With the BQL held. */
void hmig_page_selector_init(HmigPageSelector *selector,
                             const GuestmemRamMap *ram_map,
                             const HmigGuest *guest);
void hmig_page_selector_clear(HmigPageSelector *selector);

/* With the BQL held: make later migrations send free pages too. */
void hmig_page_selector_disable_free_pages(void);

/*
 * Scan the guest for free pages, and start a round.  While the guest runs the
 * result is provisional; the scan of the stopped guest corrects it.
 * Takes the BQL if it is not held.
 */
void hmig_page_selector_begin_round(HmigPageSelector *selector);

/*
 * Make the first round send each process's pages in virtual address order, in
 * which similar objects are adjacent.  This walks the page tables once, when
 * the round has reached HMIG_GROUP_FILES.
 */
void hmig_page_selector_order_processes(HmigPageSelector *selector);

/*
 * Store up to HMIG_CHUNK_PAGES page numbers of one group in @pages, and return
 * their count, which may be 0.  File pages mostly cost CPU time, and process
 * pages bandwidth, so the former are preferred if @is_link_busy.
 */
size_t hmig_page_selector_take_pages(HmigPageSelector *selector,
                                     uint32_t *pages, bool is_link_busy);

static inline bool
hmig_page_selector_is_round_complete(const HmigPageSelector *selector)
{
    return selector->next_page[HMIG_GROUP_ALL] == selector->ram_map->end_page;
}

/* Count the dirty pages that are not free. */
uint64_t hmig_page_selector_count_pending(const HmigPageSelector *selector);

/* In the first round: estimate the non-zero pages in a range of groups. */
uint64_t hmig_page_selector_estimate_nonzero(const HmigPageSelector *selector,
                                             HmigGroup first_group,
                                             HmigGroup last_group);

/* Any thread */
void hmig_page_selector_add_free_hint(HmigPageSelector *selector,
                                      uint32_t first_page, uint32_t page_count);
uint64_t hmig_page_selector_count_free(const HmigPageSelector *selector);

/* Count the dropped free pages that the balloon has not reported. */
uint64_t hmig_page_selector_count_skipped(const HmigPageSelector *selector);

#endif
