/*
 * Paths of Halite's programs and of libvirt's files on this host
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virt/paths.h"

#include <stdlib.h>
#include <unistd.h>

#define SYSTEM_DIRECTORY "/var/lib/libvirt/qemu"

/* The length of a domain's name in the name of its directory */
static constexpr int SHORT_NAME_MAX = 20;

char *virt_get_emulator_path(void)
{
    g_autofree char *executable_path =
        g_file_read_link("/proc/self/exe", nullptr);
    g_autofree char *directory =
        g_path_get_dirname(executable_path ?: "/usr/bin/halite");

    return g_build_filename(directory, VIRT_EMULATOR, nullptr);
}

bool virt_emulator_is_halite(xmlNode *domain)
{
    g_autofree char *emulator = virt_xml_get_text(domain, "devices/emulator");
    g_autofree char *halite_path = virt_get_emulator_path();
    g_autofree char *resolved_path = realpath(halite_path, nullptr);

    return emulator && (g_str_has_suffix(emulator, "/" VIRT_EMULATOR) ||
                        !g_strcmp0(emulator, resolved_path));
}

char *virt_get_managed_save_path(bool is_system, const char *name)
{
    return is_system ? g_strdup_printf(SYSTEM_DIRECTORY "/save/%s.save", name)
                     : g_strdup_printf("%s/libvirt/qemu/save/%s.save",
                                       g_get_user_config_dir(), name);
}

char *virt_get_private_directory(bool is_system, xmlNode *domain,
                                 GError **error)
{
    g_autofree char *id = virt_xml_get_text(domain, "@id");
    g_autofree char *name = virt_xml_get_text(domain, "name");
    g_autofree char *parent = is_system
                                  ? g_strdup(SYSTEM_DIRECTORY)
                                  : g_strconcat(g_get_user_config_dir(),
                                                "/libvirt/qemu/lib", nullptr);

    /* The daemon truncates by characters or by bytes, depending on locale. */
    for (int in_bytes = 0; id && name && in_bytes < 2; in_bytes++) {
        g_autofree char *short_name =
            in_bytes
                ? g_strndup(name, SHORT_NAME_MAX)
                : g_utf8_substring(
                      name, 0, MIN(g_utf8_strlen(name, -1), SHORT_NAME_MAX));
        g_autofree char *path =
            g_strdup_printf("%s/domain-%s-%s", parent, id, short_name);

        if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
            return g_steal_pointer(&path);
        }
    }
    (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                      "cannot access the directory of domain '%s' in %s%s",
                      name ?: "", parent,
                      is_system && geteuid() ? ": run this as root" : "");
    return nullptr;
}
