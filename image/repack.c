/*
 * Rewrite an image with its pages in another order
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/repack.h"

#include <errno.h>
#include <sys/mman.h>

#include "image/eager-load.h"
#include "util/bitmap.h"

static void add_order(HaliteWriter *writer, HaliteTier tier,
                      const GArray *order)
{
    for (unsigned i = 0; i < order->len; i++) {
        halite_writer_add_blocking(writer, tier,
                                   halite_order_get_page(order, i));
    }
}

static void add_tier(HaliteWriter *writer, const HaliteIndex *index,
                     HaliteTier tier)
{
    g_autoptr(GArray) order = halite_order_new();

    halite_order_add_tier(order, index, tier);
    add_order(writer, tier, order);
}

/* The seed is fixed, so that benchmarks are reproducible. */
static void shuffle_pages(GArray *order)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    for (unsigned i = order->len; i > 1; i--) {
        uint32_t *a = &halite_order_get_page(order, i - 1);
        uint32_t *b = &halite_order_get_page(order, g_rand_int(random) % i);
        uint32_t page = *a;

        *a = *b;
        *b = page;
    }
}

static void add_all_pages(HaliteWriter *writer, const HaliteIndex *index,
                          const GArray *traced_order,
                          HaliteRepackOrder repack_order,
                          const uint64_t *pending, uint32_t end_page)
{
    g_autoptr(GArray) remaining_pages = halite_order_new();

    add_tier(writer, index, HALITE_TIER_DEVICE);
    if (repack_order == HALITE_REPACK_ORDER_AS_IS) {
        add_tier(writer, index, HALITE_TIER_RESUME);
    }
    add_order(writer, HALITE_TIER_TRACED, traced_order);
    for (HaliteTier tier = HALITE_TIER_TRACED;
         repack_order == HALITE_REPACK_ORDER_AS_IS &&
         tier < HALITE_TIER_PHYSICAL;
         tier++) {
        add_tier(writer, index, tier);
    }
    HALITE_FOREACH_BIT(page, pending, 0, end_page) {
        halite_order_add(remaining_pages, page);
    }
    if (repack_order == HALITE_REPACK_ORDER_RANDOM) {
        shuffle_pages(remaining_pages);
    }
    add_order(writer, HALITE_TIER_PHYSICAL, remaining_pages);
}

static bool mark_late_page(void *pending, uint32_t page, const uint8_t *content,
                           GError **error)
{
    halite_bitmap_set(pending, page);
    return true;
}

static bool write_image(HaliteMachineState *machine, const HaliteIndex *index,
                        const GArray *traced_order,
                        HaliteRepackOrder repack_order, const HaliteSink *sink,
                        HaliteProgress *progress, GError **error)
{
    uint32_t end_page = machine->ram_map->end_page;
    g_autofree uint64_t *pending =
        halite_bitmap_copy(index->present_pages, end_page);
    g_auto(HaliteReservation) reservation = { 0 };
    HaliteWriter *writer;
    bool ok;

    /* The load has applied the late pages, so store them as ordinary pages. */
    halite_machine_state_foreach_late_page(machine, mark_late_page, pending,
                                           nullptr);
    halite_part_free(machine->late_pages);
    machine->late_pages =
        halite_machine_state_new_part(HALITE_RECORD_LATE, machine->ram_map);
    progress->stored_pages = progress->duplicate_pages = 0;
    progress->total_bytes =
        halite_bitmap_count(pending, end_page) * GUESTMEM_PAGE_SIZE;
    progress->free_pages = MIN(index->free_page_count,
                               guestmem_ram_map_count_pages(machine->ram_map) -
                                   progress->total_bytes / GUESTMEM_PAGE_SIZE);
    writer = halite_writer_new(machine, pending, sink, &reservation, progress,
                               error);
    if (!writer) {
        return false;
    }
    add_all_pages(writer, index, traced_order, repack_order, pending, end_page);
    ok = halite_writer_drain_blocking(writer, error) &&
         halite_writer_finish_blocking(writer, error);
    halite_writer_free(writer);
    return ok;
}

bool halite_repack_blocking(HaliteReader *reader, const HaliteIndex *index,
                            const GArray *traced_order,
                            HaliteRepackOrder repack_order,
                            const HaliteSink *sink, HaliteProgress *progress,
                            GError **error)
{
    GuestmemRamMap *ram_map = reader->machine.ram_map;
    size_t size = (ram_map->end_page + 1ULL) * GUESTMEM_PAGE_SIZE;
    uint8_t *ram;
    bool ok;

    if (!halite_budget_check(halite_index_get_ram_size(index),
                             "the guest's RAM", error)) {
        return false;
    }
    ram = mmap(nullptr, size, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (ram == MAP_FAILED) {
        return halite_fail(
            error, HALITE_ERROR_SYSTEM,
            "cannot map memory for the guest's RAM (%zu bytes): %s", size,
            g_strerror(errno));
    }
    /* With huge pages, each scattered page could take 2 MiB. */
    madvise(ram, size, MADV_NOHUGEPAGE);
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        region->host.base = ram + region->first_page * GUESTMEM_PAGE_SIZE;
    }
    ok = halite_eager_load_blocking(reader, progress, error) &&
         write_image(&reader->machine, index, traced_order, repack_order, sink,
                     progress, error);
    munmap(ram, size);
    return ok;
}
