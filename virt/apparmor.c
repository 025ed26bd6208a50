/*
 * Add Halite's rules to the AppArmor profile of one domain
 * The include line goes in the profile itself, which libvirt writes only if it
 * is missing.  libvirt's abstraction applies to all domains, and libvirt may
 * regenerate a domain's ".files" at any time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virt/apparmor.h"

#include <string.h>
#include <unistd.h>

#define INCLUDE_LINE "  include if exists <" VIRT_APPARMOR_DOMAIN_RULES ">\n"
#define FILES_INCLUDE_END ".files>\n"
#define APPARMOR_PARSER "/sbin/apparmor_parser"

/* Return NULL if @domain has no profile. */
static GString *read_profile(xmlNode *domain, char **path)
{
    g_autofree char *uuid = virt_xml_get_text(domain, "uuid");
    g_autofree char *text = nullptr;

    if (!uuid || !g_uuid_string_is_valid(uuid)) {
        return nullptr;
    }
    *path =
        g_strconcat(VIRT_APPARMOR_DIRECTORY "libvirt/libvirt-", uuid, nullptr);
    return g_file_get_contents(*path, &text, nullptr, nullptr)
               ? g_string_new(text)
               : nullptr;
}

static bool reload_profile(const char *path, GError **error)
{
    const char *command[] = { APPARMOR_PARSER, "--replace", "--skip-cache",
                              path, nullptr };
    int wait_status;

    if (!g_spawn_sync(nullptr, (char **)command, nullptr,
                      G_SPAWN_STDOUT_TO_DEV_NULL, nullptr, nullptr, nullptr,
                      nullptr, &wait_status, error) ||
        !g_spawn_check_wait_status(wait_status, error)) {
        g_prefix_error(error, "cannot load AppArmor profile %s: ", path);
        return false;
    }
    return true;
}

bool virt_apparmor_update(xmlNode *domain, bool included, bool reload,
                          GError **error)
{
    g_autofree char *path = nullptr;
    g_autoptr(GString) profile =
        geteuid() ? nullptr : read_profile(domain, &path);

    if (!profile ||
        included == (strstr(profile->str, INCLUDE_LINE) != nullptr)) {
        return true;
    }
    if (!included) {
        g_string_replace(profile, INCLUDE_LINE, "", 0);
    } else if (!g_string_replace(profile, FILES_INCLUDE_END,
                                 FILES_INCLUDE_END INCLUDE_LINE, 1)) {
        return halite_fail(
            error, HALITE_ERROR_SYSTEM,
            "AppArmor profile %s has no include line for its .files", path);
    }
    return g_file_set_contents_full(path, profile->str, profile->len,
                                    G_FILE_SET_CONTENTS_CONSISTENT, 0644,
                                    error) &&
           (!reload || reload_profile(path, error));
}

bool virt_apparmor_lacks_rules(xmlNode *domain)
{
    g_autofree char *path = nullptr;
    g_autoptr(GString) profile = read_profile(domain, &path);

    return profile && !strstr(profile->str, INCLUDE_LINE);
}
