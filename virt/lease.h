/*
 * Take a read lease on the save file that QEMU is restoring, to block writers
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_LEASE_H
#define VIRT_LEASE_H

/* Requires root.  Best effort: failures are not reported. */
void virt_lease_image(const char *domain_name);

#endif
