/*
 * A capture of a guest's CPU registers and physical memory mappings
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/guest.h"

#include <stdlib.h>

#include "util/bitmap.h"

void guestmem_guest_init(GuestmemGuest *guest)
{
    *guest = (GuestmemGuest){
        .mappings = g_array_sized_new(false, false, sizeof(GuestmemMapping), 8),
        .runs = g_array_new(false, false, sizeof(GuestmemRun)),
        .cpus = g_array_new(false, false, sizeof(GuestmemCpu)),
    };
}

void guestmem_guest_clear(GuestmemGuest *guest)
{
    g_clear_pointer(&guest->mappings, g_array_unref);
    g_clear_pointer(&guest->runs, g_array_unref);
    g_clear_pointer(&guest->cpus, g_array_unref);
}

void guestmem_guest_add_mapping(GuestmemGuest *guest, GuestmemMapping mapping)
{
    g_array_append_val(guest->mappings, mapping);
    g_array_append_val(guest->runs, mapping.run);
}

static GuestmemView create_view(const GuestmemGuest *guest,
                                const void *(*get_page)(void *, uint64_t gfn),
                                void *opaque)
{
    return (GuestmemView){
        .get_page = get_page,
        .opaque = opaque,
        .ram_runs = (const GuestmemRun *)guest->runs->data,
        .ram_run_count = guest->runs->len,
        .cpus = (const GuestmemCpu *)guest->cpus->data,
        .cpu_count = guest->cpus->len,
        .note_address = guest->note_address,
        .note_size = guest->note_size,
    };
}

static const void *get_scanned_page(void *opaque, uint64_t gfn)
{
    const GuestmemRamScan *scan = opaque;
    uint32_t page = guestmem_guest_find_page(scan->guest, gfn);

    if (page == GUESTMEM_NO_PAGE ||
        (scan->is_unplugged && scan->is_unplugged(scan->ram_map, page))) {
        return nullptr;
    }
    if (scan->touched && !halite_bitmap_test(scan->touched, page)) {
        return guestmem_zero_page;
    }
    return guestmem_ram_map_get_host(scan->ram_map, page);
}

GuestmemView guestmem_ram_scan_get_view(GuestmemRamScan *scan)
{
    return create_view(scan->guest, get_scanned_page, scan);
}

static int compare_gfn_to_mapping(const void *key, const void *element)
{
    uint64_t gfn = *(const uint64_t *)key;
    const GuestmemRun *run = &((const GuestmemMapping *)element)->run;

    return gfn < run->gfn ? -1 : gfn - run->gfn >= run->frame_count;
}

uint32_t guestmem_guest_find_page(const GuestmemGuest *guest, uint64_t gfn)
{
    const GuestmemMapping *mapping =
        bsearch(&gfn, guest->mappings->data, guest->mappings->len,
                sizeof(*mapping), compare_gfn_to_mapping);

    return mapping ? mapping->first_page + (gfn - mapping->run.gfn)
                   : GUESTMEM_NO_PAGE;
}
