/*
 * Add Halite's rules to the AppArmor profile of one domain
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_APPARMOR_H
#define VIRT_APPARMOR_H

#include "virt/xml.h"

#define VIRT_APPARMOR_DIRECTORY "/etc/apparmor.d/"
#define VIRT_APPARMOR_DOMAIN_RULES "abstractions/libvirt-qemu-halite"

/*
 * Add the rules to @domain's profile if @included, and otherwise remove them.
 * With @reload, also load a changed profile into the kernel.  Do nothing if the
 * domain has no profile, or the caller is not root.
 */
bool virt_apparmor_update(xmlNode *domain, bool included, bool reload,
                          GError **error);

/* Whether @domain has a profile that does not include the rules */
bool virt_apparmor_lacks_rules(xmlNode *domain);

#endif
