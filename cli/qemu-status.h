/*
 * Query the status socket of a domain's QEMU
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_QEMU_STATUS_H
#define CLI_QEMU_STATUS_H

#include <json-glib/json-glib.h>
#include <libvirt/libvirt.h>
#include <stdbool.h>

#include "virt/xml.h"

/*
 * Set @replies to the status report of the running @domain, or to NULL if its
 * QEMU is not Halite's or was started without settings.  The report is
 * untrusted, because the guest may have compromised QEMU.
 */
[[nodiscard]] bool cli_fetch_qemu_status(virConnect *connection,
                                         xmlNode *domain, JsonNode **replies,
                                         GError **error);

/* Return the values of @type in @replies that match the JSONPath @path. */
JsonArray *cli_find_reply_values(JsonNode *replies, const char *path,
                                 GType type);

/* Return a printable copy of the first string that matches @path, or NULL. */
char *cli_get_reply_string(JsonNode *replies, const char *path);

#endif
