/*
 * Serialize QEMU's other uses of RAM with a lazy load and a save
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/* docs/ram-access.md lists each use, and what happens to it. */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "halite/qemu/live-save.h"
#include "halite/qemu/load-state.h"
#include "halite/qemu/ram.h"
#include "halite/qemu/save-options.h"
#include "halite/qemu/trace.h"
#include "migration/misc.h"
#include "migration/options.h"
#include "qemu/main-loop.h"
#include "system/runstate.h"

#define CANCEL_POLL_MS 50

/* A migration's state is final before its thread has ended. */
static bool check_no_migration(Error **errp)
{
    if (migration_is_running()) {
        error_setg(errp, "There's a migration process in progress");
        return false;
    }
    if (migrate_get_current()->migration_thread_running) {
        error_setg(errp, "Migration is not finalized yet");
        return false;
    }
    return true;
}

bool halite_migrate_prepare(const MigrationAddress *address, bool resume,
                            Error **errp)
{
    if (resume) {
        return true;
    }
    if (!check_no_migration(errp)) {
        return false;
    }
    /* A failed loadvm leaves this run state, in which a migration aborts. */
    if (runstate_check(RUN_STATE_RESTORE_VM)) {
        error_setg(errp, "Can't migrate the vm after a failed snapshot load");
        return false;
    }
    if (migrate_halite() && !halite_save_check(address, errp)) {
        return false;
    }
    /* The new QEMU maps RAM by its descriptors before the migration starts. */
    if (migrate_mode() != MIG_MODE_NORMAL && !halite_load_wait(errp)) {
        return false;
    }
    switch (address->transport) {
    case MIGRATION_ADDRESS_TYPE_FILE:
        return halite_load_wait_for_file(address->u.file.filename, errp);
    case MIGRATION_ADDRESS_TYPE_EXEC:
        /* A command may write anywhere. */
        return halite_load_wait_for_file(NULL, errp);
    default:
        return true;
    }
}

bool halite_migration_wait_for_load(void)
{
    MigrationState *s = migrate_get_current();
    Error *err = NULL;

    if (halite_load_is_running()) {
        trace_halite_restore_migration_wait();
    }
    while (halite_load_is_running()) {
        if (qatomic_read(&s->state) == MIGRATION_STATUS_CANCELLING) {
            return false;
        }
        if (halite_load_wait_timeout(CANCEL_POLL_MS) &&
            !halite_load_check(&err)) {
            halite_migration_fail(err);
            migrate_set_state(&s->state, MIGRATION_STATUS_SETUP,
                              MIGRATION_STATUS_FAILING);
            return false;
        }
    }
    return true;
}

bool halite_snapshot_prepare(Error **errp)
{
    static const MigrationCapability conflicts[] = {
        MIGRATION_CAPABILITY_BACKGROUND_SNAPSHOT,
        MIGRATION_CAPABILITY_MULTIFD,
        MIGRATION_CAPABILITY__MAX,
    };
    const char *conflict = halite_find_enabled_capability(
        conflicts, migrate_get_current()->capabilities);

    if (conflict) {
        error_setg(errp, "Snapshots do not work with capability '%s'",
                   conflict);
        return false;
    }
    if (migration_incoming_get_current()->state == MIGRATION_STATUS_ACTIVE) {
        error_setg(errp, "There's a migration process in progress");
        return false;
    }
    return check_no_migration(errp) && halite_load_wait(errp);
}

void halite_ram_prepare_discard(void *host, size_t length)
{
    halite_load_discard(host, length);
    halite_cow_discard_range(host, length);
}

bool halite_ram_prepare_export(const char *user, Error **errp)
{
    /*
     * Accesses by @user bypass our userfaultfd: they would populate missing
     * pages with zeros.
     */
    if (!halite_load_wait(errp)) {
        return false;
    }
    trace_halite_save_ram_export(user);
    halite_cow_abort("guest RAM was shared with another process");
    halite_ram_record_export(user);
    return true;
}

bool halite_ram_prepare_pinning(void)
{
    /* The kernel cannot wait for a userfault while it pins a page. */
    return halite_load_wait(NULL) && !halite_cow_is_active();
}
