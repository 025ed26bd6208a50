/*
 * The state of the current lazy load, for the rest of QEMU
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_LOAD_STATE_H
#define HALITE_QEMU_LOAD_STATE_H

#include "halite/qemu/hooks.h"
#include "halite/restore/lazy-load.h"

/* Any thread may call these, unless noted.  hooks.h declares the others. */

/* A load passes through the phases in descending order. */
typedef enum HaliteLoadPhase {
    HALITE_LOAD_NONE,
    HALITE_LOAD_INSTALLING, /* the file has been released */
    HALITE_LOAD_READING,
} HaliteLoadPhase;

void halite_load_begin(HaliteLazyLoad *lazy_load, const struct stat *file);
void halite_load_set_phase(HaliteLoadPhase phase);
HaliteDamageFn halite_load_set_damage;

/* Takes ownership of the recorded @order and its @ram_map; both may be NULL. */
void halite_load_end(GArray *order, GuestmemRamMap *ram_map);

bool halite_load_is_running(void);
bool halite_load_is_reading(const struct stat *file);

/* Return why pages are missing, as a new string, or NULL if none is. */
char *halite_load_get_damage(void);

/* With the BQL held: block migrations while pages are missing. */
void halite_load_update_blocker(void *opaque);

/* Call before RAM is discarded. */
void halite_load_discard(void *host, size_t length);

/* Append the last lazy load's page order to @order, numbered by @ram_map. */
void halite_load_add_order(GArray *order, const GuestmemRamMap *ram_map);

#endif
