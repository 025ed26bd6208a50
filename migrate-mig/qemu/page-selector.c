/*
 * Select the dirty pages to send, and their order
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "guestmem/free-page-policy.h"
#include "guestmem/free-pages.h"
#include "guestmem/host-memory.h"
#include "guestmem/page-order.h"
#include "guestmem/page-types.h"
#include "guestmem/qemu/guest.h"
#include "migrate-mig/codec/encoder.h"
#include "migrate-mig/qemu/options.h"
#include "migrate-mig/qemu/page-selector.h"
#include "migrate-mig/qemu/trace.h"
#include "qemu/main-loop.h"
#include "system/memory.h"
#include "system/runstate.h"

/* A running guest modifies its free lists, which can make a scan fail. */
#define MAX_SCAN_ATTEMPTS 20
#define SCAN_RETRY_INTERVAL_US 500
#define SAMPLE_COUNT 1024
#define MAX_VISITS_PER_CHUNK 4096

typedef struct GuestScan {
    HmigPageSelector *selector;
    GuestmemGuest guest;
    GuestmemRamScan ram_scan;
    bool is_running;
} GuestScan;

static bool are_free_pages_disabled;

void hmig_page_selector_disable_free_pages(void)
{
    are_free_pages_disabled = true;
}

void hmig_page_selector_init(HmigPageSelector *selector,
                             const GuestmemRamMap *ram_map,
                             const HmigGuest *guest)
{
    *selector = (HmigPageSelector){
        .guest = *guest,
        .ram_map = ram_map,
        .drops_free_pages =
            hmig_uses_feature(HMIG_FEATURE_FREE) && !are_free_pages_disabled,
        .uses_groups = hmig_uses_feature(HMIG_FEATURE_GROUPING),
        .groups = memset(g_malloc(ram_map->end_page), HMIG_GROUP_FILES,
                         ram_map->end_page),
        .free_bitmap = bitmap_new(ram_map->end_page),
        .skipped_bitmap = bitmap_new(ram_map->end_page),
        .hinted_bitmap = bitmap_new(ram_map->end_page),
    };
}

void hmig_page_selector_clear(HmigPageSelector *selector)
{
    g_free(selector->groups);
    g_clear_pointer(&selector->process_pages, g_array_unref);
    g_free(selector->free_bitmap);
    g_free(selector->skipped_bitmap);
    g_free(selector->hinted_bitmap);
    g_free(selector->scan_failure);
}

static void assign_group(GuestScan *scan, const GArray *runs, HmigGroup group)
{
    GUESTMEM_FOREACH_PAGE(page, &scan->guest, runs) {
        scan->selector->groups[page] = group;
    }
}

static void classify_pages(GuestScan *scan, const GuestmemView *view,
                           const GArray *free_runs)
{
    static const HmigGroup groups[GUESTMEM_PAGE_TYPE_OTHER] = {
        [GUESTMEM_PAGE_TYPE_SLAB] = HMIG_GROUP_SLAB,
        [GUESTMEM_PAGE_TYPE_KERNEL] = HMIG_GROUP_KERNEL,
        [GUESTMEM_PAGE_TYPE_UNREFERENCED] = HMIG_GROUP_PROCESSES,
        [GUESTMEM_PAGE_TYPE_MEMMAP] = HMIG_GROUP_MEMMAP,
        [GUESTMEM_PAGE_TYPE_ACTIVE] = HMIG_GROUP_FILES,
        [GUESTMEM_PAGE_TYPE_SHARED] = HMIG_GROUP_PROCESSES,
    };
    g_autoptr(GuestmemPageTypes) page_types =
        guestmem_page_types_new(view, free_runs);

    for (int type = 0; page_types && type < GUESTMEM_PAGE_TYPE_OTHER; type++) {
        g_autoptr(GArray) runs =
            guestmem_frame_set_get_runs(page_types->frame_sets[type]);

        assign_group(scan, runs, groups[type]);
    }
    if (scan->selector->drops_free_pages) {
        assign_group(scan, free_runs, HMIG_GROUP_FREE);
    }
}

static void capture_guest(GuestScan *scan)
{
    BQL_LOCK_GUARD();
    scan->is_running = runstate_is_running();
    guestmem_guest_capture(&scan->guest, scan->selector->ram_map);
    scan->ram_scan = (GuestmemRamScan){
        .guest = &scan->guest,
        .ram_map = scan->selector->ram_map,
        .is_unplugged = guestmem_ram_map_is_unplugged,
    };
}

static void set_scan_failure(HmigPageSelector *selector, const GError *error)
{
    BQL_LOCK_GUARD();
    g_free(selector->scan_failure);
    selector->scan_failure = error ? g_strdup(error->message) : NULL;
}

/* Return whether the scan failed, and another attempt could succeed. */
static bool scan_guest(HmigPageSelector *selector)
{
    g_autoptr(GArray) free_runs = NULL;
    g_autoptr(GError) error = NULL;
    GuestScan scan = { selector };
    GuestmemView view;

    capture_guest(&scan);
    view = guestmem_ram_scan_get_view(&scan.ram_scan);
    free_runs = guestmem_find_free_pages(&view, &error);
    if (free_runs && selector->drops_free_pages) {
        GUESTMEM_FOREACH_PAGE(page, &scan.guest, free_runs) {
            set_bit(page, selector->free_bitmap);
        }
    }
    if (free_runs && selector->uses_groups &&
        selector->group != HMIG_GROUP_ALL) {
        classify_pages(&scan, &view, free_runs);
    }
    trace_halite_mig_scan_guest(scan.is_running, free_runs ? free_runs->len : 0,
                                error ? error->message : "");
    set_scan_failure(selector, error);
    guestmem_guest_clear(&scan.guest);
    return !free_runs && scan.is_running && view.note_size;
}

void hmig_page_selector_begin_round(HmigPageSelector *selector)
{
    const GuestmemRamMap *ram_map = selector->ram_map;
    /* Do not retry if the scan failed in the previous round too. */
    int attempts_left = selector->scan_failure ? 1 : MAX_SCAN_ATTEMPTS;
    bool needs_scan = selector->drops_free_pages ||
                      (selector->uses_groups && selector->groups);

    bitmap_zero(selector->free_bitmap, ram_map->end_page);
    while (needs_scan && scan_guest(selector) && --attempts_left) {
        g_usleep(SCAN_RETRY_INTERVAL_US);
    }
    /* Dropped pages that are no longer free become dirty again. */
    for (size_t i = 0; i < BITS_TO_LONGS(ram_map->end_page); i++) {
        unsigned long reallocated =
            qatomic_fetch_and(&selector->skipped_bitmap[i],
                              selector->free_bitmap[i]) &
            ~selector->free_bitmap[i];

        for (; reallocated; reallocated &= reallocated - 1) {
            uint32_t page = i * BITS_PER_LONG + ctzl(reallocated);
            const GuestmemRegion *region =
                guestmem_ram_map_find_by_page(ram_map, page);

            ram_page_set_dirty(guestmem_region_get_block(region),
                               page - region->first_page);
        }
    }
    selector->next_page[HMIG_GROUP_ALL] = 0;
    selector->hole_cache = (HmigHoleCache){ 0 };
}

static void add_process_page(void *opaque, GuestmemTier tier, uint64_t gfn)
{
    GuestScan *scan = opaque;
    uint32_t page = guestmem_guest_find_page(&scan->guest, gfn);

    if (page != GUESTMEM_NO_PAGE &&
        scan->selector->groups[page] == HMIG_GROUP_PROCESSES) {
        g_array_append_val(scan->selector->process_pages, page);
    }
}

void hmig_page_selector_order_processes(HmigPageSelector *selector)
{
    GuestScan scan = { selector };
    GuestmemView view;

    if (selector->process_pages || selector->group != HMIG_GROUP_FILES ||
        !selector->uses_groups || selector->scan_failure) {
        return;
    }
    selector->process_pages = g_array_new(false, false, sizeof(uint32_t));
    capture_guest(&scan);
    view = guestmem_ram_scan_get_view(&scan.ram_scan);
    guestmem_order_pages(&view, NULL, add_process_page, &scan);
    trace_halite_mig_order_processes(selector->process_pages->len);
    guestmem_guest_clear(&scan.guest);
}

/* Clear the dirty bit, and return whether the page must be sent. */
static bool take_dirty_page(HmigPageSelector *selector, uint32_t page)
{
    const GuestmemRegion *region =
        guestmem_ram_map_find_by_page(selector->ram_map, page);

    if (!ram_page_take_dirty(guestmem_region_get_block(region),
                             page - region->first_page)) {
        return false;
    }
    if (test_bit(page, selector->free_bitmap) &&
        guestmem_may_drop_free_page(selector->ram_map, page,
                                    hmig_guest_is_hole(&selector->guest,
                                                       &selector->hole_cache,
                                                       page))) {
        set_bit_atomic(page, selector->skipped_bitmap);
        return false;
    }
    clear_bit_atomic(page, selector->skipped_bitmap);
    clear_bit_atomic(page, selector->hinted_bitmap);
    return true;
}

static uint32_t find_next_page(const HmigPageSelector *selector,
                               HmigGroup group)
{
    uint32_t first_page = selector->next_page[group];
    uint32_t end_page = selector->ram_map->end_page;
    const uint8_t *member;

    if (group == HMIG_GROUP_ALL) {
        return hmig_ram_map_find_next_dirty(selector->ram_map, first_page);
    }
    member =
        memchr(selector->groups + first_page, group, end_page - first_page);
    return member ? member - selector->groups : end_page;
}

/* One of @process_pages is visited twice, and is clean the second time. */
static uint32_t visit_next_page(HmigPageSelector *selector, HmigGroup group)
{
    uint32_t page;

    if (group == HMIG_GROUP_PROCESSES && selector->process_pages &&
        selector->next_process_index < selector->process_pages->len) {
        return g_array_index(selector->process_pages, uint32_t,
                             selector->next_process_index++);
    }
    page = find_next_page(selector, group);
    selector->next_page[group] = MIN(page + 1, selector->ram_map->end_page);
    return page;
}

size_t hmig_page_selector_take_pages(HmigPageSelector *selector,
                                     uint32_t *pages, bool is_link_busy)
{
    uint32_t end_page = selector->ram_map->end_page;
    HmigGroup group = selector->group;
    size_t page_count = 0;

    if (group == HMIG_GROUP_FILES && !is_link_busy &&
        selector->next_page[HMIG_GROUP_PROCESSES] < end_page) {
        group = HMIG_GROUP_PROCESSES;
    }
    for (int visit_count = 0;
         visit_count < MAX_VISITS_PER_CHUNK && page_count < HMIG_CHUNK_PAGES;
         visit_count++) {
        uint32_t page = visit_next_page(selector, group);

        if (page == end_page) {
            break;
        }
        pages[page_count] = page;
        page_count += take_dirty_page(selector, page);
    }
    if (selector->group != HMIG_GROUP_ALL &&
        selector->next_page[selector->group] == end_page) {
        trace_halite_mig_group_complete(selector->group);
        selector->group++;
        if (selector->group == HMIG_GROUP_ALL) {
            g_clear_pointer(&selector->groups, g_free);
            selector->next_page[HMIG_GROUP_ALL] = end_page;
        }
    }
    return page_count;
}

uint64_t hmig_page_selector_count_pending(const HmigPageSelector *selector)
{
    const GuestmemRamMap *ram_map = selector->ram_map;
    uint64_t page_count = 0;

    for (uint32_t page = 0;
         (page = hmig_ram_map_find_next_dirty(ram_map, page)) <
         ram_map->end_page;
         page++) {
        page_count += !test_bit(page, selector->free_bitmap);
    }
    return page_count;
}

uint64_t hmig_page_selector_estimate_nonzero(const HmigPageSelector *selector,
                                             HmigGroup first_group,
                                             HmigGroup last_group)
{
    uint32_t stride = selector->ram_map->end_page / SAMPLE_COUNT | 1;
    uint64_t page_count = 0;

    for (uint64_t page = 0; page < selector->ram_map->end_page;
         page += stride) {
        page_count += selector->groups[page] >= first_group &&
                      selector->groups[page] <= last_group &&
                      !guestmem_ram_map_is_unplugged(selector->ram_map, page) &&
                      !guestmem_ram_map_count_holes(selector->ram_map, page) &&
                      !guestmem_page_is_zero(
                          guestmem_ram_map_get_host(selector->ram_map, page));
    }
    return page_count * stride;
}

/* Hinted pages are not on the free lists, but their content is unused. */
void hmig_page_selector_add_free_hint(HmigPageSelector *selector,
                                      uint32_t first_page, uint32_t page_count)
{
    bitmap_test_and_clear_atomic(selector->skipped_bitmap, first_page,
                                 page_count);
    bitmap_set_atomic(selector->hinted_bitmap, first_page, page_count);
}

uint64_t hmig_page_selector_count_skipped(const HmigPageSelector *selector)
{
    return bitmap_count_one(selector->skipped_bitmap,
                            selector->ram_map->end_page);
}

uint64_t hmig_page_selector_count_free(const HmigPageSelector *selector)
{
    uint64_t page_count = 0;

    for (size_t i = 0; i < BITS_TO_LONGS(selector->ram_map->end_page); i++) {
        page_count += ctpopl(qatomic_read(&selector->skipped_bitmap[i]) |
                             qatomic_read(&selector->hinted_bitmap[i]));
    }
    return page_count;
}
