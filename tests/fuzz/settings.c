/*
 * Fuzz the parsing and editing of domain XML in the hook and the CLI
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include <string.h>

#include "virt/edit.h"

void fuzz_generate_seeds(void)
{
    static const char xml[] =
        "<domain><name>web</name><metadata>"
        "<halite:settings xmlns:halite='" VIRT_NAMESPACE "'>"
        "<halite:save codec='lz4' level='1' lazy='No' buffer-size='64 MiB'/>"
        "<halite:mig enabled='on' references='/var/lib/halite'/>"
        "<halite:vic policy='paper' deadline-us='400'/>"
        "<halite:undo emulator='/usr/bin/kvm' vmcoreinfo='added'/>"
        "</halite:settings></metadata><features><vmcoreinfo/></features>"
        "<devices><emulator>/usr/bin/kvm</emulator></devices></domain>";

    fuzz_add_seed(xml, strlen(xml));
}

/* No attribute value may inject another line into QEMU's settings file. */
static void check_key_file_round_trip(GKeyFile *parsed)
{
    g_autofree char *text = g_key_file_to_data(parsed, nullptr, nullptr);
    g_autoptr(GKeyFile) reloaded = g_key_file_new();
    g_auto(GStrv) groups = g_key_file_get_groups(parsed, nullptr);

    g_assert(g_key_file_load_from_data(reloaded, text, -1, 0, nullptr));
    for (char **group = groups; *group; group++) {
        g_auto(GStrv) keys =
            g_key_file_get_keys(reloaded, *group, nullptr, nullptr);

        for (char **key = keys; *key; key++) {
            g_autofree char *written =
                g_key_file_get_value(parsed, *group, *key, nullptr);
            g_autofree char *loaded =
                g_key_file_get_value(reloaded, *group, *key, nullptr);

            g_assert_cmpstr(written, ==, loaded);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(xmlDoc) doc = virt_xml_parse(text ?: "", nullptr);
    xmlNode *domain = xmlDocGetRootElement(doc);
    xmlNode *settings = domain ? virt_settings_find(domain) : nullptr;

    if (settings) {
        g_autoptr(GError) error = nullptr;
        g_autoptr(GKeyFile) parsed = virt_settings_parse(settings, &error);

        g_assert(!parsed != !error);
        if (parsed) {
            check_key_file_round_trip(parsed);
        }
    }
    /* A save file's XML has not been validated by libvirt. */
    if (domain && virt_edit_needs_halite(domain)) {
        virt_edit_convert_to_stock(domain);
    }
    return 0;
}
