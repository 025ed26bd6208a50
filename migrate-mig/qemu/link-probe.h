/*
 * Measure whether the link is faster than MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_LINK_PROBE_H
#define MIGRATE_MIG_QEMU_LINK_PROBE_H

/* Send a ping, and wait for its pong. */
typedef bool HmigPingFn(QEMUFile *file, Error **errp);

/* From the migration thread, before the stream holds any state. */
bool hmig_probe_is_link_faster(QEMUFile *file, HmigPingFn *ping, Error **errp);

#endif
