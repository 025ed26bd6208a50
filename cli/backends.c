/*
 * Check that Halite's QEMU has the back ends that a domain uses
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * libvirt validates devices when a domain is defined, but a missing back end
 * is only detected when QEMU starts.
 */
#include "cli/backends.h"

#include "cli/domain.h"

typedef struct BackendType {
    const char *description;
    const char *xpath;  /* of the attributes that name a back end */
    const char *option; /* with @help_value, lists QEMU's back ends */
    const char *help_value;
} BackendType;

static const BackendType backend_types[] = {
    { "disk protocol", "devices/disk//source/@protocol", "-drive",
      "format=help" },
    { "audio back end", "devices/audio/@type", "-audiodev", "help" },
};

/* Translate libvirt's @name for a back end to QEMU's. */
static const char *get_qemu_name(const char *name)
{
    return g_str_equal(name, "pulseaudio") ? "pa"
           : g_str_equal(name, "file")     ? "wav"
                                           : name;
}

static bool check_backend(const char *emulator, const BackendType *type,
                          const char *name, GError **error)
{
    const char *command[] = { emulator,     "-machine",       "none",
                              type->option, type->help_value, nullptr };
    g_autofree char *output = nullptr;
    g_auto(GStrv) words = nullptr;

    if (!g_spawn_sync(nullptr, (char **)command, nullptr, G_SPAWN_DEFAULT,
                      nullptr, nullptr, &output, nullptr, nullptr, error)) {
        return false;
    }
    words = g_strsplit_set(output, " \n", -1);
    return g_strv_contains((const char *const *)words, get_qemu_name(name)) ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       CLI_ERROR_CANNOT_RUN
                       ": %s was built without the %s '%s'",
                       emulator, type->description, name);
}

bool cli_check_backends(const char *emulator, xmlNode *domain, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(backend_types); i++) {
        for (unsigned position = 1;; position++) {
            g_autofree char *xpath =
                g_strdup_printf("(%s)[%u]", backend_types[i].xpath, position);
            g_autofree char *name = virt_xml_get_text(domain, xpath);

            if (!name) {
                break;
            }
            if (!check_backend(emulator, &backend_types[i], name, error)) {
                return false;
            }
        }
    }
    return true;
}
