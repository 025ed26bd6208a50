/*
 * Apply the settings file from libvirt's hook as this QEMU's defaults
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "block/block.h"
#include "block/snapshot.h"
#include "common/qemu/migration.h"
#include "hw/core/qdev-properties.h"
#include "qemu/main-loop.h"
#include "system/runstate.h"
#include "virt/domain-files.h"
#include "virt/qemu/internal.h"
#include "virt/qemu/trace.h"

VirtDomain virt_domain;

/* libvirt stores each domain's master key in the domain's private directory. */
static char *get_private_directory(void)
{
    Object *key =
        object_resolve_path_component(object_get_objects_root(), "masterKey0");
    g_autofree char *path =
        key ? object_property_get_str(key, "file", NULL) : NULL;

    return path && *path ? g_path_get_dirname(path) : NULL;
}

static bool is_feature_enabled(GKeyFile *settings, const char *feature)
{
    g_autofree char *value =
        g_key_file_get_value(settings, VIRT_SETTINGS_GROUP, feature, NULL);

    return !g_strcmp0(value, "on");
}

/*
 * Register global properties, as -global does, so that they also apply to
 * hotplugged devices.  The hook has validated the values.
 */
static bool set_defaults(GKeyFile *settings, const char *type, Error **errp)
{
    g_auto(GStrv) keys = g_key_file_get_keys(settings, type, NULL, NULL);
    ObjectClass *class = object_class_by_name(type);

    if (!object_class_dynamic_cast(class, TYPE_DEVICE) ||
        object_class_is_abstract(class)) {
        error_setg(errp,
                   "group '%s' of " VIRT_SETTINGS_FILE " is not a device type",
                   type);
        return false;
    }
    for (char **key = keys; *key; key++) {
        GlobalProperty *global = g_new0(GlobalProperty, 1);

        global->driver = g_strdup(type);
        global->property = g_strdup(*key);
        global->value = g_key_file_get_value(settings, type, *key, NULL);
        trace_halite_virt_set_default(type, *key, global->value);
        qdev_prop_register_global(global);
    }
    return true;
}

static bool apply_settings(GKeyFile *settings, Error **errp)
{
    g_auto(GStrv) groups = g_key_file_get_groups(settings, NULL);
    g_autofree char *parse_error = g_key_file_get_string(
        settings, VIRT_SETTINGS_GROUP, VIRT_SETTINGS_ERROR_KEY, NULL);
    int version =
        g_key_file_get_integer(settings, VIRT_SETTINGS_GROUP, "version", NULL);

    if (version != VIRT_SETTINGS_VERSION) {
        error_setg(
            errp,
            "the hook and QEMU are from different releases: " VIRT_SETTINGS_FILE
            " has version %d, expected %d",
            version, VIRT_SETTINGS_VERSION);
        return false;
    }
    for (char **group = groups; *group; group++) {
        if (!g_str_equal(*group, VIRT_SETTINGS_GROUP) &&
            !set_defaults(settings, *group, errp)) {
            return false;
        }
    }
    virt_domain.save = is_feature_enabled(settings, "save");
    if (parse_error) {
        error_setg(errp, "%s", parse_error);
    }
    return !parse_error;
}

static bool has_internal_vm_state(void)
{
    for (BlockDriverState *bs = NULL; (bs = bdrv_next_all_states(bs));) {
        g_autofree QEMUSnapshotInfo *snapshots = NULL;
        int snapshot_count = bdrv_snapshot_list(bs, &snapshots);

        for (int i = 0; i < snapshot_count; i++) {
            if (snapshots[i].vm_state_size) {
                return true;
            }
        }
    }
    return false;
}

/*
 * Invalid settings are fatal only for a boot: a saved or migrating guest must
 * always start.  libvirt reverts to an internal snapshot with a later command,
 * so any snapshot with VM state counts as a saved guest.
 */
static void report_settings_error(Error *err)
{
    if (!runstate_check(RUN_STATE_INMIGRATE) && !has_internal_vm_state()) {
        error_propagate_prepend(&error_fatal, err, "halite: ");
    }
    virt_domain.settings_error = g_strdup(error_get_pretty(err));
    warn_reportf_err(err, "halite: ignoring the settings: ");
}

void virt_domain_init(void)
{
    g_autofree char *directory = get_private_directory();
    g_autoptr(GKeyFile) settings = g_key_file_new();
    g_autoptr(GError) cause = NULL;
    g_autofree char *path = NULL;
    Error *err = NULL;

    if (!directory) {
        return;
    }
    virt_domain.managed = true;
    virt_domain.directory = g_strdup(directory);
    path = g_build_filename(directory, VIRT_SETTINGS_FILE, NULL);
    if (g_key_file_load_from_file(settings, path, G_KEY_FILE_NONE, &cause)) {
        trace_halite_virt_load_settings(path);
        apply_settings(settings, &err);
    } else if (g_error_matches(cause, G_FILE_ERROR, G_FILE_ERROR_NOENT)) {
        trace_halite_virt_no_settings(path);
        return;
    } else {
        error_setg(&err, "cannot read %s: %s", path, cause->message);
    }
    if (err) {
        report_settings_error(g_steal_pointer(&err));
    }
    if (!virt_status_listen(directory, &err)) {
        warn_reportf_err(err, "halite: 'halite status' will not work: ");
    }
}
