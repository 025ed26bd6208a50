/*
 * QEMU's RAM blocks as the regions of a RAM map
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_RAM_H
#define HALITE_QEMU_RAM_H

#include "guestmem/guest.h"
#include "guestmem/ram-map.h"
#include "halite/userfault.h"

/*
 * Call these with the BQL held, unless noted.  A RAM map holds a reference to
 * each of its RAM blocks until halite_ram_release().
 */

GuestmemRamMap *halite_ram_describe(Error **errp);

/*
 * Attach an image's RAM map to this machine's RAM blocks, resizing those that
 * are resizable.
 */
bool halite_ram_bind(GuestmemRamMap *ram_map, Error **errp);
void halite_ram_release(GuestmemRamMap *ram_map);

/*
 * Record that @user has the file descriptors of RAM, which rules out
 * userfaultfd from now on.
 */
void halite_ram_record_export(const char *user);

/*
 * Return why userfaultfd cannot be used for @ram_map, as a new string, or NULL
 * if it can.
 */
char *halite_ram_get_userfault_blocker(const GuestmemRamMap *ram_map,
                                       HaliteUserfaultScope scope);

/* Return a new userfaultfd, or -1 with a new string in @blocker. */
int halite_ram_open_userfaultfd(char **blocker);

/* Return the argument for halite_vcpu_resolver_new(). */
GArray *halite_get_vcpu_tids(void);

/* Any thread; does not need the BQL. */
G_NORETURN void halite_exit_on_ram_loss(const GError *error);

/* The guest must be stopped. */
void halite_guest_capture(GuestmemGuest *guest, const GuestmemRamMap *ram_map);

#endif
