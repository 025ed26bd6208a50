/*
 * Enable and disable Halite in a domain's XML
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virt/edit.h"

#include "virt/paths.h"

#define LOG_CHANGE(changes, ...) \
    g_ptr_array_add(changes, g_strdup_printf(__VA_ARGS__))

static xmlNode *ensure_settings(xmlNode *domain)
{
    xmlNode *settings = virt_settings_find(domain);

    if (!settings) {
        settings = xmlNewChild(virt_xml_ensure_child(domain, "metadata"),
                               nullptr, BAD_CAST "settings", nullptr);
        xmlSetNs(settings, xmlNewNs(settings, BAD_CAST VIRT_NAMESPACE,
                                    BAD_CAST VIRT_PREFIX));
    }
    return settings;
}

static xmlNode *ensure_child(xmlNode *settings, const char *name)
{
    return virt_settings_find_child(settings, name)
               ?: xmlNewChild(settings, settings->ns, BAD_CAST name, nullptr);
}

static void store_undo_value(xmlNode *settings, const char *name,
                             const char *value)
{
    xmlSetProp(ensure_child(settings, VIRT_UNDO), BAD_CAST name,
               BAD_CAST value);
}

static char *load_undo_value(xmlNode *settings, const char *path)
{
    xmlNode *undo = virt_settings_find_child(settings, VIRT_UNDO);

    return undo ? virt_xml_get_text(undo, path) : nullptr;
}

/* If @path is NULL, libvirt chooses the distribution's emulator. */
static void set_emulator(xmlNode *domain, const char *path, GPtrArray *changes)
{
    g_autofree char *old_emulator =
        virt_xml_get_text(domain, "devices/emulator");

    virt_xml_remove(virt_xml_find(domain, "devices/emulator"));
    if (path) {
        xmlNewTextChild(virt_xml_ensure_child(domain, "devices"), nullptr,
                        BAD_CAST "emulator", BAD_CAST path);
    }
    LOG_CHANGE(changes, "emulator: %s, was %s", path ?: "libvirt's default",
               old_emulator ?: "libvirt's default");
}

static void add_vmcoreinfo(xmlNode *domain, xmlNode *settings,
                           GPtrArray *changes)
{
    g_autofree char *state =
        virt_xml_get_text(domain, "features/vmcoreinfo/@state");

    if (g_strcmp0(state, "on")) {
        store_undo_value(settings, "vmcoreinfo", state ?: "absent");
        xmlSetProp(virt_xml_ensure_child(
                       virt_xml_ensure_child(domain, "features"), "vmcoreinfo"),
                   BAD_CAST "state", BAD_CAST "on");
        LOG_CHANGE(changes, "vmcoreinfo device: added");
    }
}

void virt_edit_enable(xmlNode *domain, unsigned features, const char *emulator,
                      GPtrArray *changes)
{
    xmlNode *settings = ensure_settings(domain);
    g_autoptr(GKeyFile) old_settings = virt_settings_parse(settings, nullptr);
    g_autofree char *old_emulator =
        virt_xml_get_text(domain, "devices/emulator");

    for (VirtFeature id = 0; id < VIRT_FEATURE_COUNT; id++) {
        if (features & 1u << id &&
            !(old_settings && virt_settings_has_feature(old_settings, id))) {
            xmlNode *element = ensure_child(settings, virt_feature_names[id]);

            xmlRemoveProp(virt_settings_find_attribute(element, "enabled"));
            LOG_CHANGE(changes, "%s: on", virt_feature_names[id]);
        }
    }
    if (g_strcmp0(old_emulator, emulator)) {
        if (old_emulator && !virt_emulator_is_halite(domain)) {
            store_undo_value(settings, "emulator", old_emulator);
        }
        set_emulator(domain, emulator, changes);
    }
    if (features & (1u << VIRT_SAVE | 1u << VIRT_MIG)) {
        add_vmcoreinfo(domain, settings, changes);
    }
}

static void restore_vmcoreinfo(xmlNode *domain, GPtrArray *changes)
{
    g_autofree char *state =
        load_undo_value(virt_settings_find(domain), "@vmcoreinfo");
    xmlNode *device = virt_xml_find(domain, "features/vmcoreinfo");

    if (!state || !device) {
        return;
    }
    if (g_str_equal(state, "off")) {
        xmlSetProp(device, BAD_CAST "state", BAD_CAST state);
    } else {
        virt_xml_remove(device);
    }
    LOG_CHANGE(changes, "vmcoreinfo device: removed");
}

static void remove_emulator_and_settings(xmlNode *domain, GPtrArray *changes)
{
    xmlNode *settings = virt_settings_find(domain);
    g_autofree char *emulator = load_undo_value(settings, "@emulator");

    if (virt_emulator_is_halite(domain)) {
        set_emulator(domain, emulator, changes);
    }
    for (; settings; settings = virt_settings_find(domain)) {
        virt_xml_remove(settings);
        LOG_CHANGE(changes, "settings: removed");
    }
    virt_xml_remove(virt_xml_find(domain, "metadata[not(*)]"));
}

void virt_edit_disable(xmlNode *domain, unsigned features, GPtrArray *changes)
{
    xmlNode *settings = virt_settings_find(domain);
    g_autoptr(GKeyFile) old_settings =
        settings ? virt_settings_parse(settings, nullptr) : nullptr;
    bool any_removed = false, any_enabled = false;

    for (VirtFeature id = 0; id < VIRT_FEATURE_COUNT; id++) {
        xmlNode *element =
            virt_settings_find_child(settings, virt_feature_names[id]);

        if (element && features & 1u << id) {
            virt_xml_remove(element);
            LOG_CHANGE(changes, "%s: off", virt_feature_names[id]);
            any_removed = true;
        } else if (element && (!old_settings ||
                               virt_settings_has_feature(old_settings, id))) {
            any_enabled = true;
        }
    }
    if (features == VIRT_ALL_FEATURES || (any_removed && !any_enabled)) {
        restore_vmcoreinfo(domain, changes);
        remove_emulator_and_settings(domain, changes);
    }
}

bool virt_edit_needs_halite(xmlNode *domain)
{
    return virt_settings_find(domain) || virt_emulator_is_halite(domain);
}

void virt_edit_convert_to_stock(xmlNode *domain)
{
    g_autoptr(GPtrArray) changes = g_ptr_array_new_with_free_func(g_free);

    remove_emulator_and_settings(domain, changes);
}
