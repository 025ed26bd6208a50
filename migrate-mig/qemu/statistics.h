/*
 * The statistics of an outgoing migration by MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_STATISTICS_H
#define MIGRATE_MIG_QEMU_STATISTICS_H

#include "migrate-mig/qemu/outgoing.h"
#include "qapi/qapi-types-migration.h"

/* From the migration thread: update QEMU's own page counters in mig_stats. */
void hmig_statistics_update_counters(HmigOutgoing *outgoing);

/* The rest needs the BQL.  The caller frees an HmigInfo. */
HmigInfo *hmig_statistics_get_info(HmigOutgoing *outgoing);

/* Keep the statistics of @outgoing for query-migrate after the migration. */
void hmig_statistics_store_final(HmigOutgoing *outgoing);

/* Return a copy of those, or NULL if there are none. */
HmigInfo *hmig_statistics_get_final(void);
void hmig_statistics_discard_final(void);

#endif
