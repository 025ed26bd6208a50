/*
 * Capture a guest's CPU registers and physical memory mappings
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_QEMU_GUEST_H
#define GUESTMEM_QEMU_GUEST_H

#include "guestmem/guest.h"

/*
 * Initialize @guest, with the page numbers of @ram_map, whose regions must be
 * attached.  With the BQL held.  The result is consistent only if the CPUs are
 * stopped.
 */
void guestmem_guest_capture(GuestmemGuest *guest,
                            const GuestmemRamMap *ram_map);

#endif
