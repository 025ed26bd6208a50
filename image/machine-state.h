/*
 * The contents of an image other than its locality blocks and index
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_MACHINE_STATE_H
#define IMAGE_MACHINE_STATE_H

#include "guestmem/ram-map.h"
#include "image/part.h"

/*
 * A page that a device wrote during the save.  It overrides the version in the
 * locality blocks.
 */
typedef struct HaliteLatePage {
    uint32_t page;
    uint8_t content[GUESTMEM_PAGE_SIZE];
} HaliteLatePage;

typedef struct HaliteMachineState {
    GuestmemRamMap *ram_map;
    /* QEMU's migration stream, before and after RAM */
    HalitePart *setup, *devices;
    HalitePart *late_pages;       /* of HaliteLatePage */
    HaliteDictionary *dictionary; /* for the memory blocks */
} HaliteMachineState;

/*
 * Return an empty part of @type, with the size limit for @ram_map.  Only the
 * late pages and the index need @ram_map; otherwise it may be NULL.
 */
HalitePart *halite_machine_state_new_part(HaliteRecordType type,
                                          const GuestmemRamMap *ram_map);

/* Free the parts that follow the locality blocks. */
void halite_machine_state_clear_tail(HaliteMachineState *machine);
void halite_machine_state_clear(HaliteMachineState *machine);

/* Copy the pages of @ram_map that are set in @written as the late pages. */
[[nodiscard]] bool halite_machine_state_capture_late_pages(
    HaliteMachineState *machine, const GuestmemRamMap *ram_map,
    const uint64_t *written, GError **error);

/* Call @page_cb for each late page, until it fails. */
typedef bool HaliteLatePageFn(void *opaque, uint32_t page,
                              const uint8_t *content, GError **error);
bool halite_machine_state_foreach_late_page(const HaliteMachineState *machine,
                                            HaliteLatePageFn *page_cb,
                                            void *opaque, GError **error);

/* Fail unless the late pages are whole entries for pages in the machine's RAM
 * map. */
[[nodiscard]] bool
halite_machine_state_check_late_pages(const HaliteMachineState *machine,
                                      GError **error);

/* Write the late pages to host memory. */
void halite_machine_state_apply_late_pages(const HaliteMachineState *machine);

#endif
