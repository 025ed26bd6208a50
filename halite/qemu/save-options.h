/*
 * Validate the capabilities, parameters and memory limits of a save
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_SAVE_OPTIONS_H
#define HALITE_QEMU_SAVE_OPTIONS_H

#include "halite/qemu/hooks.h"
#include "util/budget.h"

/* With the BQL held: fail unless a save to @address can start. */
[[nodiscard]] bool halite_save_check(const MigrationAddress *address,
                                     Error **errp);

/*
 * Raise @reservation to an estimate of what a save at compression @level
 * requires.  The writer corrects it once it knows the number of pages.
 */
[[nodiscard]] bool halite_save_reserve_memory(HaliteReservation *reservation,
                                              int level, GError **error);

#endif
