/*
 * The state of an outgoing migration by MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_OUTGOING_H
#define MIGRATE_MIG_QEMU_OUTGOING_H

#include "migrate-mig/qemu/page-selector.h"
#include "migrate-mig/qemu/reference-read.h"
#include "migrate-mig/qemu/reference-search.h"
#include "migrate-mig/qemu/watchdog.h"
#include "migrate-mig/transport/sender.h"

typedef struct HmigOutgoing {
    HaliteReservation reservation;
    HmigLimits limits;
    HmigReferenceSet *reference_set;
    HmigSearch *search;
    HmigPageSelector page_selector;
    HmigSender *sender;
    HmigWatchdog *watchdog; /* NULL until the final round */

    /* Only for the migration thread */
    bool has_begun;
    HmigPhase phase;
    bool is_waiting_for_search;
    int64_t start_us;              /* monotonic */
    uint64_t candidate_page_count; /* pages that the search might match */
    int64_t keepalive_us; /* when multifd's channels last carried a packet */
    uint64_t sent_bytes_at_stop; /* of fragments, when the guest stopped */
} HmigOutgoing;

/* Set while hmig_save_is_active(); it changes with the BQL held. */
extern HmigOutgoing *hmig_outgoing;

#endif
