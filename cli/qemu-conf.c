/*
 * Read the settings in libvirt's qemu.conf that affect Halite
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/qemu-conf.h"

#include "cli/domain.h"

char *cli_get_qemu_conf_path(virConnect *connection)
{
    return g_build_filename(!connection || cli_connection_is_system(connection)
                                ? "/etc"
                                : g_get_user_config_dir(),
                            "libvirt/qemu.conf", nullptr);
}

char *cli_get_qemu_conf_compressor(virConnect *connection, const char *key)
{
    g_autofree char *path = cli_get_qemu_conf_path(connection);
    g_autofree char *pattern =
        g_strdup_printf("^[^#\\n\\r]*?\\b%s\\s*=\\s*[\"']+([^\"']*)", key);
    g_autoptr(GRegex) regex =
        g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, nullptr);
    g_autoptr(GMatchInfo) match = nullptr;
    g_autofree char *format = nullptr;
    g_autofree char *text = nullptr;

    /* libvirt uses the first assignment to @key. */
    if (!g_file_get_contents(path, &text, nullptr, nullptr) ||
        !g_regex_match(regex, text, 0, &match)) {
        return nullptr;
    }
    format = g_match_info_fetch(match, 1);
    return g_str_equal(format, "raw") || g_str_equal(format, "sparse")
               ? nullptr
               : g_steal_pointer(&format);
}
