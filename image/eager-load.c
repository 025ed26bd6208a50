/*
 * Eager load: read all of an image's pages into memory
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/eager-load.h"

#include <string.h>
#include <sys/mman.h>

#include "image/trace-hooks.h"
#include "util/bitmap.h"

constexpr unsigned BUDGET_CHECK_INTERVAL_PAGES = 1024;

typedef struct EagerLoad {
    const GuestmemRamMap *ram_map;
    bool memory_limited; /* all of guest RAM would not fit */
    _Atomic uint64_t page_count;
} EagerLoad;

void halite_clear_page(uint8_t *host)
{
    if (!guestmem_page_is_zero(host)) {
        memset(host, 0, GUESTMEM_PAGE_SIZE);
    }
}

/*
 * A stream's size is unknown in advance, so the budget is checked as RAM fills.
 */
static bool store_page(void *opaque, uint32_t slot, uint32_t page,
                       const uint8_t *content, GError **error)
{
    EagerLoad *load = opaque;

    if (load->memory_limited &&
        load->page_count++ % BUDGET_CHECK_INTERVAL_PAGES == 0 &&
        !halite_budget_check(BUDGET_CHECK_INTERVAL_PAGES * GUESTMEM_PAGE_SIZE,
                             "more of the guest's RAM", error)) {
        return false;
    }
    memcpy(guestmem_ram_map_get_host(load->ram_map, page), content,
           GUESTMEM_PAGE_SIZE);
    return true;
}

static bool load_pages(EagerLoad *load, HaliteReader *reader,
                       HaliteProgress *progress, GError **error)
{
    const GuestmemRamMap *ram_map = load->ram_map;
    g_autofree uint64_t *touched = guestmem_ram_map_get_touched(ram_map);
    g_autoptr(HaliteIndex) index =
        halite_scan_blocking(reader, store_page, load, progress, error);

    if (!index) {
        return false;
    }
    for (uint32_t i = 0; i < index->duplicates->len; i++) {
        const HaliteDuplicate *duplicate = halite_index_get_duplicate(index, i);
        uint32_t original_page = halite_index_get_page(index, duplicate->slot);

        if (!store_page(load, duplicate->slot, duplicate->page,
                        guestmem_ram_map_get_host(ram_map, original_page),
                        error)) {
            return false;
        }
    }
    HALITE_FOREACH_BIT(page, touched, 0, ram_map->end_page) {
        if (!halite_bitmap_test(index->present_pages, page)) {
            halite_clear_page(guestmem_ram_map_get_host(ram_map, page));
        }
    }
    halite_machine_state_apply_late_pages(&reader->machine);
    progress->remaining_bytes = 0;
    return true;
}

/* A huge page for only a few stored pages could exceed a memory limit. */
static void advise_if_limited(const EagerLoad *load, int advice)
{
    GUESTMEM_FOREACH_REGION(region, load->ram_map) {
        if (load->memory_limited && region->is_main_ram) {
            madvise(region->host.base, region->host.size, advice);
        }
    }
}

bool halite_eager_load_blocking(HaliteReader *reader, HaliteProgress *progress,
                                GError **error)
{
    EagerLoad load = { reader->machine.ram_map, !halite_budget_covers_guest() };
    bool ok;

    trace_halite_image_eager_load_start(load.memory_limited);
    advise_if_limited(&load, MADV_NOHUGEPAGE);
    ok = load_pages(&load, reader, progress, error);
    advise_if_limited(&load, MADV_HUGEPAGE);
    trace_halite_image_eager_load_end(ok);
    return ok;
}
