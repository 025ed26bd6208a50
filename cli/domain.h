/*
 * Connect to libvirt, and look up domains and their XML
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_DOMAIN_H
#define CLI_DOMAIN_H

#include <glib.h>
#include <libvirt/libvirt.h>
#include <stdbool.h>

#include "cli/options.h"
#include "virt/xml.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(virConnect, virConnectClose)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(virDomain, virDomainFree)

#define CLI_ERROR_CANNOT_RUN "Halite's QEMU cannot run this domain"

/*
 * Set @error to the formatted prefix and libvirt's last error; return false.
 * Do not call libvirt in the arguments: even a getter resets that error.
 */
bool cli_libhalite_fail(GError **error, const char *format, ...)
    G_GNUC_PRINTF(2, 3);

virConnect *cli_connect(const CliOptions *options, GError **error);

/* Return false for a per-user daemon (qemu:///session). */
bool cli_connection_is_system(virConnect *connection);

/* Return true if the URI of @connection names no host. */
bool cli_connection_is_local(virConnect *connection);

/* Look up the first operand as an ID, a UUID or a name, as virsh does. */
virDomain *cli_open_domain(const CliOptions *options, GError **error);

/* Return an array of all virDomain, active and inactive, which owns them. */
GPtrArray *cli_list_domains(virConnect *connection, GError **error);

/*
 * Parse and free @xml, the result of a libvirt call.  If @xml is NULL, set
 * @error from libvirt's last error.
 */
xmlDoc *cli_parse_libvirt_xml(char *xml, GError **error);

/*
 * Check that libvirt can run @emulator with the architecture, machine type and
 * domain type of @domain, or with its defaults if @domain is NULL.
 */
[[nodiscard]] bool cli_probe_emulator(virConnect *connection,
                                      const char *emulator, xmlNode *domain,
                                      GError **error);

#endif
