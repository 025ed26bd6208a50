/*
 * The memory budget: what this process may allocate in addition to guest RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * The kernel's counters include only the touched part of a reservation.  Each
 * request is therefore checked twice: against the current headroom, and against
 * the headroom before the first outstanding reservation minus the total
 * reserved size.
 */
#include "util/budget.h"

#include <inttypes.h>

#include "util/error.h"
#include "util/headroom.h"
#include "util/thread.h"
#include "util/trace-hooks.h"

/* For QEMU's own migration state, socket buffers and dirty page cache */
static constexpr uint64_t SAFETY_MARGIN = 12ULL << 20;

static const HaliteBudgetGuest *budget_guest;

/* Protects the three variables below. */
static pthread_mutex_t budget_lock = PTHREAD_MUTEX_INITIALIZER;
static HaliteHeadroom initial_headroom;
static uint64_t reserved_size, reserved_guest_ram_size;

void halite_budget_set_guest(const HaliteBudgetGuest *guest)
{
    budget_guest = guest;
}

static HaliteHeadroom read_headroom(void)
{
    HaliteHeadroom headroom = halite_headroom_read(
        "", budget_guest && budget_guest->is_memory_locked());

    trace_halite_budget_headroom(headroom.limit_name, headroom.limit_size,
                                 headroom.hard_size, headroom.soft_size);
    return headroom;
}

/* Called with budget_lock held. */
static HaliteHeadroom get_unreserved_headroom(HaliteHeadroom current)
{
    if (!reserved_size) {
        initial_headroom = current;
    }
    current.hard_size = MIN(
        current.hard_size,
        halite_subtract_saturating(initial_headroom.hard_size, reserved_size));
    current.soft_size = MIN(
        current.soft_size,
        halite_subtract_saturating(initial_headroom.soft_size,
                                   reserved_size - reserved_guest_ram_size));
    return current;
}

bool halite_budget_reserve(HaliteReservation *reservation, uint64_t size,
                           const char *purpose, GError **error)
{
    HaliteHeadroom headroom = read_headroom();
    HALITE_LOCK_GUARD(&budget_lock);

    headroom = get_unreserved_headroom(headroom);
    if (size > halite_subtract_saturating(headroom.hard_size, SAFETY_MARGIN)) {
        trace_halite_budget_refused(reservation, purpose, size, SAFETY_MARGIN,
                                    headroom.hard_size, reserved_size);
        return halite_fail(
            error, HALITE_ERROR_SYSTEM,
            "not enough memory for %s: it requires %" PRIu64
            " MiB, and %s (%" PRIu64 " MiB) leaves %" PRIu64 " MiB",
            purpose, (uint64_t)((size + SAFETY_MARGIN - 1) >> 20) + 1,
            headroom.limit_name, headroom.limit_size >> 20,
            headroom.hard_size >> 20);
    }
    reserved_size += size;
    reservation->size += size;
    trace_halite_budget_granted(reservation, purpose, size, headroom.hard_size,
                                reserved_size);
    return true;
}

bool halite_budget_reserve_guest_ram(HaliteReservation *reservation,
                                     uint64_t size, const char *purpose,
                                     GError **error)
{
    if (!halite_budget_reserve(reservation, size, purpose, error)) {
        return false;
    }

    HALITE_LOCK_GUARD(&budget_lock);
    reserved_guest_ram_size += size;
    reservation->guest_ram_size += size;
    return true;
}

uint64_t halite_budget_reserve_optional(HaliteReservation *reservation,
                                        uint64_t element_size,
                                        uint64_t max_count)
{
    HaliteHeadroom headroom = read_headroom();
    uint64_t non_resident_size = budget_guest && !reservation->guest_stopped
                                     ? budget_guest->get_ram_size()
                                     : 0;
    uint64_t count;

    /* Query the resident size only if it can change the result. */
    if (non_resident_size &&
        halite_subtract_saturating(headroom.soft_size, non_resident_size) / 4 /
                element_size <
            max_count) {
        non_resident_size = halite_subtract_saturating(
            non_resident_size, budget_guest->get_resident_size());
    }

    HALITE_LOCK_GUARD(&budget_lock);
    headroom = get_unreserved_headroom(headroom);
    count = halite_subtract_saturating(headroom.soft_size,
                                       non_resident_size + SAFETY_MARGIN) /
            2 / element_size;
    count = MIN(count, max_count);
    reserved_size += count * element_size;
    reservation->size += count * element_size;
    if (count < max_count) {
        trace_halite_budget_optional_reduced(reservation, element_size, count,
                                             max_count, headroom.soft_size,
                                             non_resident_size, reserved_size);
    } else {
        trace_halite_budget_optional_granted(reservation, element_size, count,
                                             headroom.soft_size, reserved_size);
    }
    return count;
}

void halite_budget_release(HaliteReservation *reservation)
{
    HALITE_LOCK_GUARD(&budget_lock);

    reserved_size -= reservation->size;
    reserved_guest_ram_size -= reservation->guest_ram_size;
    if (reservation->size) {
        trace_halite_budget_released(reservation, reservation->size,
                                     reserved_size);
    }
    reservation->size = reservation->guest_ram_size = 0;
}

bool halite_budget_check(uint64_t size, const char *purpose, GError **error)
{
    g_auto(HaliteReservation) reservation = { 0 };

    return halite_budget_reserve(&reservation, size, purpose, error);
}

bool halite_budget_covers_guest(void)
{
    g_auto(HaliteReservation) reservation = { 0 };

    return halite_budget_reserve_optional(&reservation, 1, 1);
}
