/*
 * The contents of an image other than its locality blocks and index
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/machine-state.h"

#include <inttypes.h>
#include <string.h>

#include "image/dictionary.h"
#include "image/index.h"
#include "image/layout.h"
#include "util/bitmap.h"
#include "util/buffer.h"

HalitePart *halite_machine_state_new_part(HaliteRecordType type,
                                          const GuestmemRamMap *ram_map)
{
    switch (type) {
    case HALITE_RECORD_LAYOUT:
        return halite_part_new("the list of RAM blocks",
                               HALITE_LAYOUT_SIZE_MAX);
    case HALITE_RECORD_DICTIONARY:
        return halite_part_new("the dictionary", HALITE_DICTIONARY_SIZE_MAX);
    case HALITE_RECORD_LATE:
        return halite_part_new(
            "the list of late pages",
            MIN(HALITE_STATE_SIZE_MAX, guestmem_ram_map_count_pages(ram_map) *
                                           sizeof(HaliteLatePage)));
    case HALITE_RECORD_INDEX:
        return halite_part_new("the index", halite_index_get_max_size(ram_map));
    default:
        return halite_part_new("the device state", HALITE_STATE_SIZE_MAX);
    }
}

void halite_machine_state_clear_tail(HaliteMachineState *machine)
{
    g_clear_pointer(&machine->late_pages, halite_part_free);
    g_clear_pointer(&machine->devices, halite_part_free);
}

void halite_machine_state_clear(HaliteMachineState *machine)
{
    g_clear_pointer(&machine->ram_map, guestmem_ram_map_free);
    g_clear_pointer(&machine->setup, halite_part_free);
    g_clear_pointer(&machine->dictionary, halite_buffer_free);
    halite_machine_state_clear_tail(machine);
}

bool halite_machine_state_capture_late_pages(HaliteMachineState *machine,
                                             const GuestmemRamMap *ram_map,
                                             const uint64_t *written,
                                             GError **error)
{
    machine->late_pages =
        halite_machine_state_new_part(HALITE_RECORD_LATE, ram_map);
    HALITE_FOREACH_BIT(bit, written, 0, ram_map->end_page) {
        uint32_t page = bit;

        if (!halite_part_append(machine->late_pages, &page, sizeof(page),
                                error) ||
            !halite_part_append(machine->late_pages,
                                guestmem_ram_map_get_host(ram_map, page),
                                GUESTMEM_PAGE_SIZE, error)) {
            return false;
        }
    }
    return true;
}

bool halite_machine_state_foreach_late_page(const HaliteMachineState *machine,
                                            HaliteLatePageFn *page_cb,
                                            void *opaque, GError **error)
{
    g_autoptr(HalitePartReader) reader =
        halite_part_reader_new(machine->late_pages);
    g_autoptr(HaliteBuffer) buffer = halite_buffer_new(sizeof(HaliteLatePage));
    HaliteLatePage *entry = buffer;

    while (halite_part_read(reader, entry, sizeof(*entry))) {
        if (!page_cb(opaque, entry->page, entry->content, error)) {
            return false;
        }
    }
    return true;
}

static bool check_late_page(void *ram_map, uint32_t page,
                            const uint8_t *content, GError **error)
{
    return guestmem_ram_map_find_by_page(ram_map, page) ||
           halite_fail_damaged(
               error, "late page %" PRIu32 " is not within a RAM block", page);
}

bool halite_machine_state_check_late_pages(const HaliteMachineState *machine,
                                           GError **error)
{
    uint64_t size = halite_part_get_size(machine->late_pages);

    if (size % sizeof(HaliteLatePage)) {
        return halite_fail_damaged(error,
                                   "the list of late pages has %" PRIu64
                                   " bytes, which is not a multiple of %zu",
                                   size, sizeof(HaliteLatePage));
    }
    return halite_machine_state_foreach_late_page(machine, check_late_page,
                                                  machine->ram_map, error);
}

static bool apply_late_page(void *ram_map, uint32_t page,
                            const uint8_t *content, GError **error)
{
    memcpy(guestmem_ram_map_get_host(ram_map, page), content,
           GUESTMEM_PAGE_SIZE);
    return true;
}

void halite_machine_state_apply_late_pages(const HaliteMachineState *machine)
{
    halite_machine_state_foreach_late_page(machine, apply_late_page,
                                           machine->ram_map, nullptr);
}
