/*
 * Start and stop the CoW snapshot of a running guest's RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_LIVE_SAVE_H
#define HALITE_QEMU_LIVE_SAVE_H

#include "halite/save/live-save.h"
#include "image/machine-state.h"

/* Call these with the BQL held, unless noted. */

/*
 * Start a snapshot of all RAM, which briefly stops a running guest.  The main
 * loop must be parked.  @checkpoint is as for halite_cow_snapshot_new().  On
 * failure, return NULL and set halite_report.untraced_reason.
 */
HaliteLiveSave *halite_cow_start(GuestmemRamMap *checkpoint, unsigned trace_ms,
                                 uint64_t buffer_size);

/*
 * End the snapshot, if there is one, dropping the BQL meanwhile.  Fail if the
 * checkpoint had lost its write protection.
 */
bool halite_cow_stop(GError **error);

/*
 * A faster halite_cow_stop() for a stopped guest, which keeps the BQL.  Append
 * the access trace to @order, numbered by @order_map.
 */
void halite_cow_stop_paused(GArray *order, const GuestmemRamMap *order_map);

/* Copy the pages in @written from the guest's RAM, not from the checkpoint. */
[[nodiscard]] bool halite_cow_capture_late_pages(HaliteMachineState *machine,
                                                 const uint64_t *written,
                                                 GError **error);

/* Any thread but a fault thread may call the rest, without the BQL. */

bool halite_cow_is_active(void);
void halite_cow_discard_range(void *host, size_t length);
void halite_cow_abort(const char *reason);

/* Fail if the snapshot has a checkpoint, and the save has been aborted. */
[[nodiscard]] bool halite_cow_check(GError **error);

#endif
