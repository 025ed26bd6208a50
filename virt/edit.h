/*
 * Enable and disable Halite in a domain's XML
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_EDIT_H
#define VIRT_EDIT_H

#include "virt/settings.h"

#define VIRT_ALL_FEATURES ((1u << VIRT_FEATURE_COUNT) - 1)

/*
 * @features has a bit for each VirtFeature.  A description of each change is
 * appended to @changes.  Disabling the last feature reverts all changes of
 * virt_edit_enable().
 */
void virt_edit_enable(xmlNode *domain, unsigned features, const char *emulator,
                      GPtrArray *changes);
void virt_edit_disable(xmlNode *domain, unsigned features, GPtrArray *changes);

/* Whether @domain has Halite's settings or Halite's emulator */
bool virt_edit_needs_halite(xmlNode *domain);

/*
 * Edit the XML of a saved guest so that a host without Halite can restore it.
 * The devices are kept, because the saved state includes them.
 */
void virt_edit_convert_to_stock(xmlNode *domain);

#endif
