/*
 * Validate the capabilities, parameters and memory limits of a save
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "common/qemu/parameters.h"
#include "halite/qemu/load-state.h"
#include "halite/qemu/save-options.h"
#include "halite/save/live-save.h"
#include "image/writer.h"
#include "migration/migration.h"
#include "migration/options.h"
#include "migration/ram.h"
#include "util/headroom.h"

bool halite_check_capabilities(const bool *caps, Error **errp)
{
    static const MigrationCapability conflicts[] = {
        MIGRATION_CAPABILITY_DIRTY_BITMAPS,   MIGRATION_CAPABILITY_MAPPED_RAM,
        MIGRATION_CAPABILITY_MULTIFD,         MIGRATION_CAPABILITY_POSTCOPY_RAM,
        MIGRATION_CAPABILITY_RETURN_PATH,     MIGRATION_CAPABILITY_X_COLO,
        MIGRATION_CAPABILITY_X_IGNORE_SHARED, MIGRATION_CAPABILITY__MAX,
    };
    const char *conflict = halite_find_enabled_capability(conflicts, caps);

    if (caps[MIGRATION_CAPABILITY_HALITE] && conflict) {
        error_setg(errp, "Capability 'halite' is not compatible with '%s'",
                   conflict);
        return false;
    }
    return true;
}

bool migrate_halite(void)
{
    return migrate_get_current()->capabilities[MIGRATION_CAPABILITY_HALITE];
}

static bool is_save_target(const MigrationAddress *address)
{
    return address->transport == MIGRATION_ADDRESS_TYPE_FILE ||
           address->transport == MIGRATION_ADDRESS_TYPE_EXEC ||
           (address->transport == MIGRATION_ADDRESS_TYPE_SOCKET &&
            address->u.socket.type == SOCKET_ADDRESS_TYPE_FD);
}

bool halite_save_reserve_memory(HaliteReservation *reservation, int level,
                                GError **error)
{
    uint64_t ram_size = ram_bytes_total();

    return halite_writer_reserve(
        reservation, level, ram_size / GUESTMEM_PAGE_SIZE,
        MIN(ram_size, halite_get_process_rss()) / GUESTMEM_PAGE_SIZE, error);
}

bool halite_save_is_possible(Error **errp)
{
    const MigrationParameters *parameters = &migrate_get_current()->parameters;
    g_auto(HaliteReservation) reservation = { 0 };
    GError *cause = NULL;

    if (!halite_parameters_check_for_save(errp)) {
        return false;
    }
    if (!halite_load_is_running()) {
        /* A load's reservation ends before the save's begins. */
        (void)halite_save_reserve_memory(&reservation, parameters->halite_level,
                                         &cause);
    }
    return !cause || halite_propagate_gerror(errp, cause);
}

bool halite_save_check(const MigrationAddress *address, Error **errp)
{
    if (!is_save_target(address)) {
        error_setg(errp,
                   "Capability 'halite' saves to file:, fd: or exec:, not to "
                   "transport '%s'; switch it off to migrate",
                   MigrationAddressType_str(address->transport));
        return false;
    }
    if (migrate_tls() || migrate_mode() != MIG_MODE_NORMAL) {
        error_setg(errp, "Capability 'halite' is not compatible with %s",
                   migrate_tls() ? "TLS" : MigMode_str(migrate_mode()));
        return false;
    }
    return halite_save_is_possible(errp);
}
