/*
 * Fuzz target: the vmcoreinfo parser, and the scans that use its result
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include "guestmem/free-pages.h"
#include "guestmem/page-order.h"
#include "tests/unit/guestmem/guest.h"

static constexpr size_t NOTE_MAX_SIZE = 4096;
/* The guest has about 8,000 frames. */
static constexpr uint64_t MAX_READ_COUNT = 1000000;

static Guest *create_guest(uint8_t config_index)
{
    Guest *guest = guest_new(
        &guest_configs[config_index % G_N_ELEMENTS(guest_configs)], 512);

    guest_add_free_block(guest, HIGH_GFN, 3);
    return guest;
}

/* An input is one byte that indexes guest_configs, then the ELF note. */
void fuzz_generate_seeds(void)
{
    for (size_t config_index = 0; config_index < G_N_ELEMENTS(guest_configs);
         config_index++) {
        g_autoptr(Guest) guest = create_guest(config_index);
        uint64_t seed[1 + NOTE_MAX_SIZE / 8] = { (uint64_t)config_index << 56 };

        for (size_t i = 0; i < NOTE_MAX_SIZE / 8; i++) {
            seed[1 + i] = guest_read_word(
                guest, DIRECT_MAP_BASE + guest->view.note_address + i * 8);
        }
        fuzz_add_seed((uint8_t *)seed + 7, 1 + 24 + guest->note->len);
    }
}

static void ignore_frame(void *opaque, GuestmemTier tier, uint64_t gfn)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Guest) guest = create_guest(size ? data[0] : 0);
    g_autoptr(GError) error = nullptr;
    g_autoptr(GArray) runs = nullptr;

    for (size_t offset = 1; offset < MIN(size, NOTE_MAX_SIZE); offset++) {
        guest_write(guest,
                    DIRECT_MAP_BASE + guest->view.note_address + offset - 1,
                    data[offset], 1);
    }
    runs = guestmem_find_free_pages(&guest->view, &error);
    g_assert(!runs != !error);
    guestmem_order_pages(&guest->view, runs, ignore_frame, nullptr);
    g_assert(guest->read_count < MAX_READ_COUNT);
    return 0;
}
