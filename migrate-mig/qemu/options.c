/*
 * MiG's options, and the decision whether a migration uses MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "common/qemu/parameters.h"
#include "exec/target_page.h"
#include "migrate-mig/format.h"
#include "migrate-mig/qemu/options.h"
#include "migration/options.h"
#include "migration/ram.h"
#include "qemu/error-report.h"
#include "qemu/sockets.h"

#define HISTORY_DEFAULT_MAX (2ULL << 30)
#define NON_SOCKET_TRANSPORTS "a file, a pipe or a tunnel"

/* Whether the outgoing migration will try MiG, or is using it */
static bool selected;
static char *fallback_reason;

static MigrationParameters *get_parameters(void)
{
    return &migrate_get_current()->parameters;
}

/* The capability makes MiG mandatory, while mig-auto allows a fallback. */
static bool is_required(void)
{
    return migrate_get_current()->capabilities[MIGRATION_CAPABILITY_MIG];
}

bool hmig_is_enabled(void)
{
    return is_required() || get_parameters()->mig_auto;
}

bool hmig_uses_feature(HmigFeature feature)
{
    int disabled_mask = halite_param_parse_flags(
        halite_param_get("mig-without"), get_parameters()->mig_without, NULL);

    return !(disabled_mask & BIT(feature));
}

HmigLimits hmig_get_preferred_limits(HmigSide side, uint32_t page_count)
{
    uint64_t quarter_ram_size = ram_bytes_total() / 4;
    uint64_t history_size =
        get_parameters()->mig_history_size
            ?: CLAMP(quarter_ram_size, HMIG_HISTORY_MIN, HISTORY_DEFAULT_MAX);

    return hmig_limits_get_preferred(side, page_count, history_size,
                                     get_parameters()->mig_level);
}

char *hmig_get_references_path(void)
{
    const char *path = get_parameters()->mig_references;

    return path && *path && hmig_uses_feature(HMIG_FEATURE_IMAGE)
               ? g_strdup(path)
               : NULL;
}

/* Return the name of a capability in @caps that MiG conflicts with, or NULL. */
static const char *find_conflicting_capability(const bool *caps)
{
    static const MigrationCapability conflicts[] = {
        MIGRATION_CAPABILITY_BACKGROUND_SNAPSHOT,
        MIGRATION_CAPABILITY_HALITE,
        MIGRATION_CAPABILITY_MAPPED_RAM,
        MIGRATION_CAPABILITY_POSTCOPY_RAM,
        MIGRATION_CAPABILITY_X_COLO,
        MIGRATION_CAPABILITY__MAX,
    };

    return halite_find_enabled_capability(conflicts, caps);
}

bool hmig_check_capabilities(const bool *caps, Error **errp)
{
    if (caps[MIGRATION_CAPABILITY_MIG] && find_conflicting_capability(caps)) {
        error_setg(errp, "Capability 'mig' is not compatible with '%s'",
                   find_conflicting_capability(caps));
        return false;
    }
    return true;
}

bool hmig_is_sending(void)
{
    return selected && migrate_get_current()->migration_thread_running;
}

bool hmig_is_optional(void)
{
    return !is_required() && !get_parameters()->mig_level;
}

bool hmig_is_acceptable(void)
{
    return hmig_is_enabled() &&
           !find_conflicting_capability(migrate_get_current()->capabilities);
}

bool hmig_fall_back(const char *reason, Error **errp)
{
    selected = false;
    if (is_required()) {
        error_setg(errp, "Capability 'mig' does not work with %s", reason);
        return false;
    }
    g_free(fallback_reason);
    fallback_reason = g_strdup_printf("MiG does not work with %s", reason);
    info_report("%s; falling back to stock migration", fallback_reason);
    return true;
}

const char *hmig_get_fallback_reason(void)
{
    return fallback_reason;
}

void hmig_reset_selection(void)
{
    selected = false;
    g_clear_pointer(&fallback_reason, g_free);
}

/* Return what prevents MiG in a migration to @address, or NULL. */
static const char *find_unsupported_setting(const MigrationAddress *address)
{
    if (address->transport == MIGRATION_ADDRESS_TYPE_RDMA) {
        return "RDMA";
    }
    if (address->transport != MIGRATION_ADDRESS_TYPE_SOCKET) {
        return NON_SOCKET_TRANSPORTS;
    }
    if (migrate_mode() != MIG_MODE_NORMAL) {
        return MigMode_str(migrate_mode());
    }
    if (qemu_target_page_size() != GUESTMEM_PAGE_SIZE) {
        return "this target's page size";
    }
    return find_conflicting_capability(migrate_get_current()->capabilities);
}

bool hmig_select_for_address(const MigrationAddress *address, Error **errp)
{
    selected = hmig_is_enabled();
    return !selected || !find_unsupported_setting(address) ||
           hmig_fall_back(find_unsupported_setting(address), errp);
}

bool hmig_select_for_fd(int fd, Error **errp)
{
    return !selected || fd_is_socket(fd) ||
           hmig_fall_back(NON_SOCKET_TRANSPORTS, errp);
}

bool hmig_is_selected(void)
{
    return selected;
}
