/*
 * Fail a switchover that makes no progress
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_WATCHDOG_H
#define MIGRATE_MIG_QEMU_WATCHDOG_H

#include "migrate-mig/transport/sender.h"

/*
 * The migration thread holds the BQL at switchover, so no monitor command can
 * cancel it.  After a timeout without progress, a thread fails the migration
 * and shuts its channels down, which ends any blocked read or write.
 */
typedef struct HmigWatchdog HmigWatchdog;

HmigWatchdog *hmig_watchdog_new(HmigSender *sender);
void hmig_watchdog_free(HmigWatchdog *watchdog);

/* Also count written bytes as progress, since device state gets no replies. */
void hmig_watchdog_begin_device_state(HmigWatchdog *watchdog);

/*
 * From now on the destination may be running the guest, so a timeout leaves it
 * paused here.  Return false if the timeout has already expired.
 */
bool hmig_watchdog_commit(HmigWatchdog *watchdog);

#endif
