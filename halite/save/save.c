/*
 * Select the pages to save, and their order
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/save/save.h"

#include "guestmem/free-page-policy.h"
#include "guestmem/free-pages.h"
#include "guestmem/page-order.h"
#include "halite/save/trace-hooks.h"
#include "util/bitmap.h"

static constexpr unsigned PAGES_BETWEEN_CHECKS = 128;

/*
 * Upper bounds, in bytes, for the scan's frame sets and run lists, and for its
 * page orders
 */
static constexpr unsigned SCAN_SIZE_PER_PAGE = 12;
static constexpr unsigned SCAN_SIZE_PER_TOUCHED_PAGE = 24;

typedef struct SaveJob {
    HaliteSave *save;
    const GuestmemRamMap *ram_map;
    uint64_t *pending; /* touched, not free, and not yet added to the writer */
    GArray *orders[GUESTMEM_TIER_MAPPED + 1];
    HaliteReservation scan_reservation;
    uint64_t visit_count;
    bool failed;
} SaveJob;

static void add_frame_to_order(void *opaque, GuestmemTier tier, uint64_t gfn)
{
    SaveJob *job = opaque;

    halite_order_add(job->orders[tier],
                     guestmem_guest_find_page(&job->save->guest, gfn));
}

static bool reserve_scan_memory(SaveJob *job)
{
    uint32_t end_page = job->ram_map->end_page;

    job->scan_reservation.guest_stopped = job->save->reservation.guest_stopped;
    return halite_budget_reserve_optional(
        &job->scan_reservation,
        (end_page + 1ULL) * SCAN_SIZE_PER_PAGE +
            halite_bitmap_count(job->pending, end_page) *
                SCAN_SIZE_PER_TOUCHED_PAGE,
        1);
}

/*
 * Find the free pages and the page orders.  This must precede all writing,
 * which releases chunks of a live checkpoint.
 */
static void scan_guest_memory(SaveJob *job)
{
    HaliteSave *save = job->save;
    GUESTMEM_RAM_MAP_READ_GUARD(job->ram_map);
    g_autofree uint64_t *touched = guestmem_ram_map_get_touched(job->ram_map);
    GuestmemRamScan scan = {
        .guest = &save->guest,
        .ram_map = job->ram_map,
        .touched = touched,
    };
    GuestmemView view = guestmem_ram_scan_get_view(&scan);
    g_autoptr(GArray) free_runs = nullptr;

    job->pending = halite_bitmap_copy(touched, job->ram_map->end_page);
    for (size_t i = 0; i < G_N_ELEMENTS(job->orders); i++) {
        job->orders[i] = halite_order_new();
    }
    if (!reserve_scan_memory(job)) {
        (void)halite_fail(&save->free_pages_error, HALITE_ERROR_SYSTEM,
                          "the memory budget is too small to scan the guest");
        return;
    }
    free_runs = guestmem_find_free_pages(&view, &save->free_pages_error);
    if (free_runs) {
        save->progress->free_pages =
            guestmem_drop_free_pages(&scan, free_runs, job->pending);
    }
    save->ordered =
        guestmem_order_pages(&view, free_runs, add_frame_to_order, job);
}

static bool should_continue(void *opaque)
{
    SaveJob *job = opaque;
    HaliteSave *save = job->save;
    GError *error = nullptr;

    if (!job->failed && (!save->check_cancelled_cb(&error) ||
                         (save->live_save &&
                          !halite_live_save_check(save->live_save, &error)))) {
        halite_writer_fail(save->writer, error);
        job->failed = true;
    }
    return !job->failed;
}

static void add_page(SaveJob *job, HaliteTier tier, uint32_t page)
{
    job->failed |= !halite_writer_add_blocking(job->save->writer, tier, page);
}

/* Save and release, out of order, the chunks with the most copied pages. */
static void save_urgent_chunks(SaveJob *job)
{
    HaliteSave *save = job->save;
    uint32_t chunks[HALITE_URGENT_CHUNKS_MAX];
    unsigned chunk_count;

    while (should_continue(job) && save->live_save &&
           (chunk_count =
                halite_live_save_get_urgent_chunks(save->live_save, chunks))) {
        for (unsigned i = 0; i < chunk_count; i++) {
            for (uint32_t n = 0; n < GUESTMEM_CHUNK_PAGES; n++) {
                add_page(job, HALITE_TIER_RECENT,
                         chunks[i] * GUESTMEM_CHUNK_PAGES + n);
            }
        }
        for (unsigned i = 0; i < chunk_count; i++) {
            halite_writer_release_chunk_blocking(save->writer, chunks[i]);
            halite_live_save_release_chunk(save->live_save, chunks[i]);
        }
    }
}

static void save_page(SaveJob *job, HaliteTier tier, uint32_t page)
{
    if (job->visit_count++ % PAGES_BETWEEN_CHECKS == 0) {
        save_urgent_chunks(job);
    }
    add_page(job, tier, page);
}

static void trace_tier_start(const SaveJob *job, HaliteTier tier)
{
    const HaliteProgress *progress = job->save->progress;

    trace_halite_save_tier_start(halite_tier_get_name(tier),
                                 progress->remaining_bytes,
                                 progress->image_bytes);
}

static void save_ordered_pages(SaveJob *job, HaliteTier tier,
                               const GArray *order)
{
    trace_tier_start(job, tier);
    for (unsigned i = 0; order && i < order->len && !job->failed; i++) {
        save_page(job, tier, halite_order_get_page(order, i));
    }
}

static void save_regions(SaveJob *job, HaliteTier tier, bool main_ram)
{
    trace_tier_start(job, tier);
    GUESTMEM_FOREACH_REGION(region, job->ram_map) {
        if (region->is_main_ram != main_ram) {
            continue;
        }
        HALITE_FOREACH_BIT(page, job->pending, region->first_page,
                           region->first_page + region->page_count) {
            if (job->failed) {
                return;
            }
            save_page(job, tier, page);
        }
    }
}

/* Wait for the trace first: a page saved earlier would miss the traced tier. */
static void save_traced_pages(SaveJob *job)
{
    HaliteLiveSave *live_save = job->save->live_save;
    g_autoptr(GArray) order = nullptr;

    halite_live_save_trace_blocking(live_save, should_continue, job);
    order = halite_live_save_take_trace(live_save);
    save_ordered_pages(job, HALITE_TIER_TRACED, order);
}

static bool write_pages(SaveJob *job, GError **error)
{
    HaliteSave *save = job->save;

    save->writer = halite_writer_new(&save->machine, job->pending, &save->sink,
                                     &save->reservation, save->progress, error);
    if (!save->writer) {
        return false;
    }
    save_regions(job, HALITE_TIER_DEVICE, false);
    save_ordered_pages(job, HALITE_TIER_RESUME,
                       job->orders[GUESTMEM_TIER_RESUME]);
    if (save->live_save) {
        save_traced_pages(job);
    }
    save_ordered_pages(job, HALITE_TIER_TRACED, save->traced_order);
    save_ordered_pages(job, HALITE_TIER_RECENT,
                       job->orders[GUESTMEM_TIER_RECENT]);
    save_ordered_pages(job, HALITE_TIER_MAPPED,
                       job->orders[GUESTMEM_TIER_MAPPED]);
    save_regions(job, HALITE_TIER_PHYSICAL, true);
    return halite_writer_drain_blocking(save->writer, error) &&
           (!save->live_save || halite_live_save_check(save->live_save, error));
}

bool halite_save_ram_blocking(HaliteSave *save, GError **error)
{
    SaveJob job = { .save = save, .ram_map = save->machine.ram_map };
    bool ok;

    save->reservation.guest_stopped = !save->live_save;
    if (!halite_writer_reserve(&save->reservation, save->sink.level,
                               job.ram_map->end_page, 0, error)) {
        return false;
    }
    save->progress->total_bytes = save->progress->remaining_bytes =
        guestmem_ram_map_count_pages(job.ram_map) * GUESTMEM_PAGE_SIZE;
    trace_halite_save_scan_start(save->progress->total_bytes,
                                 save->live_save != nullptr);
    scan_guest_memory(&job);
    trace_halite_save_scan_done(save->progress->free_pages, save->ordered);
    if (save->free_pages_error) {
        trace_halite_save_free_pages_kept(save->free_pages_error->message);
    }
    ok = write_pages(&job, error);
    trace_halite_save_pages_done(ok, save->progress->stored_pages,
                                 save->progress->duplicate_pages,
                                 save->progress->image_bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(job.orders); i++) {
        g_array_unref(job.orders[i]);
    }
    g_free(job.pending);
    halite_budget_release(&job.scan_reservation);
    return ok;
}

void halite_save_clear(HaliteSave *save)
{
    g_clear_pointer(&save->writer, halite_writer_free);
    halite_machine_state_clear(&save->machine);
    guestmem_guest_clear(&save->guest);
    g_clear_pointer(&save->traced_order, g_array_unref);
    g_clear_error(&save->free_pages_error);
    halite_budget_release(&save->reservation);
}
