/*
 * Halite's settings in a domain's <metadata>, as docs/libvirt.md specifies them
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_SETTINGS_H
#define VIRT_SETTINGS_H

#include "virt/xml.h"

#define VIRT_NAMESPACE "urn:halite:domain:1"
#define VIRT_PREFIX "halite"

/* The child element in which "halite enable" records the values it replaced */
#define VIRT_UNDO "undo"

typedef enum VirtFeature {
    VIRT_SAVE,
    VIRT_MIG,
    VIRT_VIC,
    VIRT_FEATURE_COUNT,
} VirtFeature;

extern const char *const virt_feature_names[VIRT_FEATURE_COUNT];

/* Return Halite's element in @domain, even if it is misspelled, or NULL. */
xmlNode *virt_settings_find(xmlNode *domain);

/* Names match in any letter case, and in any namespace. */
xmlNode *virt_settings_find_child(xmlNode *settings, const char *name);
xmlAttr *virt_settings_find_attribute(xmlNode *element, const char *name);

/* Validate @settings, and return the key file of virt/domain-files.h. */
GKeyFile *virt_settings_parse(xmlNode *settings, GError **error);

/* Return the key file for settings that failed to parse with @error. */
GKeyFile *virt_settings_new_from_error(const GError *error);

bool virt_settings_has_feature(GKeyFile *parsed, VirtFeature feature);

#endif
