/*
 * Entry points for QEMU and virt/qemu/; they need the BQL, unless noted
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_HOOKS_H
#define HALITE_QEMU_HOOKS_H

#include "io/channel.h"
#include "qapi/qapi-types-migration.h"

/* Options */

bool halite_check_capabilities(const bool *caps, Error **errp);
bool migrate_halite(void);

/*
 * Return the fd that @channel writes to, or reads from if it is a file; -1 if
 * it has none.
 */
int halite_channel_get_fd(QIOChannel *channel);

/* Migrations of any kind, and internal snapshots */

/* Before a migration opens @address. */
bool halite_migrate_prepare(const MigrationAddress *address, bool resume,
                            Error **errp);

/*
 * From the migration thread, without the BQL, before it reads RAM.  If this
 * returns false, the migration has failed or is being cancelled.
 */
bool halite_migration_wait_for_load(void);

/* Before an internal snapshot is saved or loaded, and the guest is stopped. */
bool halite_snapshot_prepare(Error **errp);

/*
 * From the migration thread.  halite_main_loop_park() drops the BQL until the
 * main loop is between two operations, and blocks it there.
 * halite_main_loop_unpark() resumes it, and returns whether it was parked.
 */
void halite_main_loop_park(void);
bool halite_main_loop_unpark(void);

/* Saving: each of these does nothing unless the capability "halite" is on. */

/*
 * Fail unless a save can start with the current parameters and memory limits.
 */
bool halite_save_is_possible(Error **errp);

/*
 * Use @channel for the image, and return the channel for the migration stream.
 */
QIOChannel *halite_save_begin(QIOChannel *channel);

/* While a save is active, the migration stream omits RAM.  Any thread. */
bool halite_save_is_active(void);
uint64_t halite_save_get_remaining(void);

/* From the migration thread, without the BQL, after the setup sections. */
void halite_save_complete_setup(void);

/*
 * From the migration thread with the guest stopped and the main loop parked,
 * before and after the devices are saved.  Both may drop the BQL.
 * halite_save_finish() resumes the guest of a background snapshot.  Unless
 * @devices_saved, it returns false and leaves @errp, which is set already.
 */
bool halite_save_ram(Error **errp);
bool halite_save_finish(bool devices_saved, Error **errp);

void halite_save_cleanup(void);

/* QEMU has written to guest RAM.  Any thread. */
extern bool halite_write_tracking_enabled;
void halite_write_tracking_record(RAMBlock *block, uint64_t offset,
                                  uint64_t length);

static inline void halite_ram_notify_write(RAMBlock *block, uint64_t offset,
                                           uint64_t length)
{
    if (unlikely(qatomic_read(&halite_write_tracking_enabled))) {
        halite_write_tracking_record(block, offset, length);
    }
}

/* Restoring */

/* qemu_loadvm_state() for an incoming stream that may be a Halite image. */
int coroutine_fn halite_load_incoming(QEMUFile *file, Error **errp);

/* After the stream's first QEMU_VM_EOF: for an image, load RAM and devices. */
int coroutine_mixed_fn halite_load_ram_and_devices(QEMUFile *file,
                                                   Error **errp);

/* Fail if a lazy load cannot read some pages.  Any thread. */
bool halite_load_check(Error **errp);

/* Wait until no lazy load is running, or fail as above.  Any thread. */
bool halite_load_wait(Error **errp);

/* Wait for at most @timeout_ms, and return false on timeout.  Any thread. */
bool halite_load_wait_timeout(int timeout_ms);
bool halite_load_needs_file(void);

/*
 * Before @path, or any file if NULL, is overwritten: wait until no load needs
 * it, or fail as above.
 */
bool halite_load_wait_for_file(const char *path, Error **errp);

/* Other uses of guest RAM */

/* Before RAM is discarded.  Any thread. */
void halite_ram_prepare_discard(void *host, size_t length);

/* Before @user, such as another process, gets a file descriptor of RAM. */
bool halite_ram_prepare_export(const char *user, Error **errp);

/* Before a device pins RAM.  Return whether that is allowed. */
bool halite_ram_prepare_pinning(void);

#endif
