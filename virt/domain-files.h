/*
 * The files that the hook, QEMU and the CLI share in a domain's directory
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_DOMAIN_FILES_H
#define VIRT_DOMAIN_FILES_H

/*
 * A key file that the hook writes.  The group VIRT_SETTINGS_GROUP has the
 * version and the features; each other group is a QOM type, with defaults for
 * its properties.
 */
#define VIRT_SETTINGS_FILE "halite.conf"
#define VIRT_SETTINGS_GROUP "halite"
#define VIRT_SETTINGS_VERSION 1

/* In VIRT_SETTINGS_GROUP: the parse error, if the settings are invalid */
#define VIRT_SETTINGS_ERROR_KEY "error"

/*
 * The hook's image broker listens here during a restore.  QEMU sends its pipe
 * from libvirt.  The broker replies with the save file and then one byte, which
 * is 1 for --bypass-cache.  QEMU acknowledges with one byte.
 */
#define VIRT_IMAGE_SOCKET "halite-image.sock"

/*
 * QEMU sends each client one JSON object, with these members:
 * - the name of each QMP query, with its reply;
 * - "mig-arrival", after an incoming migration with MiG: the "ram" size, the
 *   "bytes" received, and the "stock-bytes" of a stock migration;
 * - "settings": the booleans "save" and "mig", the "error" that caused the
 *   settings to be ignored, and the "save-error" that caused the last save to
 *   fall back to stock QEMU's format.
 */
#define VIRT_STATUS_SOCKET "halite.sock"

#endif
