/*
 * The migration thread's pre-copy rounds over RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_PRECOPY_H
#define MIGRATE_MIG_QEMU_PRECOPY_H

#include "migrate-mig/qemu/outgoing.h"

/* The longest wait for the sender between two checks for an error. */
#define HMIG_SENDER_POLL_INTERVAL_MS 5

/* All of this is for the migration thread. */

/* Return 0, or a negative errno once the migration has failed. */
int hmig_precopy_get_error(QEMUFile *file);

/* This also stops the search for references. */
void hmig_precopy_set_phase(HmigOutgoing *outgoing, HmigPhase phase);

/* Return whether the destination has acknowledged all pages of this round. */
bool hmig_precopy_is_round_acknowledged(HmigOutgoing *outgoing);

/* Send the rest of this round and the end of MiG's stream, or stop on error. */
void hmig_precopy_finish_blocking(HmigOutgoing *outgoing, QEMUFile *file);

#endif
