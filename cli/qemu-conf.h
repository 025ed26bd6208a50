/*
 * Read the settings in libvirt's qemu.conf that affect Halite
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_QEMU_CONF_H
#define CLI_QEMU_CONF_H

#include <libvirt/libvirt.h>

/* A NULL @connection selects the file of the system daemon. */
char *cli_get_qemu_conf_path(virConnect *connection);

/*
 * Return the value of @key, such as "save_image_format", if it names a
 * compressor.  Otherwise, or if the file is unreadable, return NULL.
 */
char *cli_get_qemu_conf_compressor(virConnect *connection, const char *key);

#endif
