/*
 * The memory budget: what this process may allocate in addition to guest RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_BUDGET_H
#define UTIL_BUDGET_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * An operation reserves its memory before it allocates it.  Required memory
 * comes from the headroom below the tightest limit.  Optional memory is granted
 * only from what would remain if all guest RAM became resident.  No function
 * allocates the memory.  All are thread-safe, but the caller serializes access
 * to each reservation, which starts zero-initialized.
 */
typedef struct HaliteReservation {
    uint64_t size;
    uint64_t guest_ram_size; /* the part of @size that is guest RAM */
    bool guest_stopped; /* do not set memory aside for non-resident guest RAM */
} HaliteReservation;

/*
 * Add @size required bytes to @reservation.  On failure @error names @purpose,
 * the limit and the headroom.
 */
[[nodiscard]] bool halite_budget_reserve(HaliteReservation *reservation,
                                         uint64_t size, const char *purpose,
                                         GError **error);

/* Like halite_budget_reserve(), for guest RAM that will become resident. */
[[nodiscard]] bool
halite_budget_reserve_guest_ram(HaliteReservation *reservation, uint64_t size,
                                const char *purpose, GError **error);

/*
 * Add up to @max_count optional elements of @element_size bytes (nonzero) to
 * @reservation, and return their count.  One call takes at most half of the
 * available optional memory.
 */
uint64_t halite_budget_reserve_optional(HaliteReservation *reservation,
                                        uint64_t element_size,
                                        uint64_t max_count);

/* Check that @size more bytes are available now, without reserving them. */
[[nodiscard]] bool halite_budget_check(uint64_t size, const char *purpose,
                                       GError **error);

/* Return whether the limits allow all guest RAM to become resident. */
bool halite_budget_covers_guest(void);

/* Return all of @reservation to the budget.  @reservation can be reused. */
void halite_budget_release(HaliteReservation *reservation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HaliteReservation, halite_budget_release)

/*
 * Callbacks that describe the guest, if the process has one.  They run in any
 * thread that reserves memory, without the budget's lock.
 */
typedef struct HaliteBudgetGuest {
    /* Bytes of guest RAM that count against the limits once they are touched */
    uint64_t (*get_ram_size)(void);
    /* Bytes of that RAM that are resident; takes time linear in RAM size */
    uint64_t (*get_resident_size)(void);
    /* Whether new mappings are locked, and so charged to RLIMIT_MEMLOCK */
    bool (*is_memory_locked)(void);
} HaliteBudgetGuest;

/* Call before the first reservation.  @guest is borrowed. */
void halite_budget_set_guest(const HaliteBudgetGuest *guest);

#endif
