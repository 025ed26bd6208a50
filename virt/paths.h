/*
 * Paths of Halite's programs and of libvirt's files on this host
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_PATHS_H
#define VIRT_PATHS_H

#include "virt/xml.h"

/*
 * With this name in /usr/bin, libvirtd's AppArmor profile allows the program,
 * SELinux labels it as QEMU, and libvirt never selects it as the default.
 */
#define VIRT_EMULATOR "qemu-system-x86_64-halite"
#define VIRT_HOOK "/etc/libvirt/hooks/qemu.d/halite"

/* Return the path of Halite's QEMU, in the directory of the running program. */
char *virt_get_emulator_path(void);

bool virt_emulator_is_halite(xmlNode *domain);

/* @is_system selects the system daemon, not the user's session daemon. */
char *virt_get_managed_save_path(bool is_system, const char *name);

/* The private directory of a running @domain */
char *virt_get_private_directory(bool is_system, xmlNode *domain,
                                 GError **error);

#endif
