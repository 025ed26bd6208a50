/*
 * Select the pages to save, and their order
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_SAVE_SAVE_H
#define HALITE_SAVE_SAVE_H

#include "guestmem/guest.h"
#include "halite/save/live-save.h"
#include "image/writer.h"

typedef struct HaliteSave {
    HaliteMachineState machine;
    GuestmemGuest guest;
    HaliteSink sink;
    HaliteProgress *progress;
    HaliteLiveSave *live_save; /* NULL if the guest stays stopped */
    GArray *traced_order;      /* accesses before the save, or NULL */

    HaliteReservation reservation; /* see halite_writer_reserve() */

    /* Polled on the saving thread.  Returning false fails the save. */
    bool (*check_cancelled_cb)(GError **error);

    /* Results */
    HaliteWriter *writer;     /* drained, for the caller to finish */
    bool ordered;             /* the page tables could be read */
    GError *free_pages_error; /* why free pages were not omitted */
} HaliteSave;

/* Write the image up to and including its last locality block. */
[[nodiscard]] bool halite_save_ram_blocking(HaliteSave *save, GError **error);

void halite_save_clear(HaliteSave *save);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HaliteSave, halite_save_clear)

#endif
