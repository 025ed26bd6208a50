/*
 * Connect to libvirt, and look up domains and their XML
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/domain.h"

#include <libvirt/virterror.h>

/* Replaces libvirt's default handler, which prints to standard error. */
static void ignore_libvirt_error(void *opaque, virError *cause)
{
}

bool cli_libhalite_fail(GError **error, const char *format, ...)
{
    g_autofree char *prefix = nullptr;
    va_list arguments;

    va_start(arguments, format);
    prefix = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return halite_fail(error, HALITE_ERROR_SYSTEM, "%s: %s", prefix,
                       virGetLastErrorMessage());
}

virConnect *cli_connect(const CliOptions *options, GError **error)
{
    const char *uri = options->uri ?: g_getenv("VIRSH_DEFAULT_CONNECT_URI");
    virConnect *connection;

    virSetErrorFunc(nullptr, ignore_libvirt_error);
    connection = virConnectOpenAuth(uri, virConnectAuthPtrDefault, 0);
    if (!connection) {
        cli_libhalite_fail(error, "cannot connect to libvirt at %s",
                           uri ?: "the default URI");
    }
    return connection;
}

static GUri *parse_uri(virConnect *connection)
{
    g_autofree char *text = virConnectGetURI(connection);

    return text ? g_uri_parse(text, G_URI_FLAGS_PARSE_RELAXED, nullptr)
                : nullptr;
}

bool cli_connection_is_system(virConnect *connection)
{
    g_autoptr(GUri) uri = parse_uri(connection);

    return !uri || !g_str_equal(g_uri_get_path(uri), "/session");
}

bool cli_connection_is_local(virConnect *connection)
{
    g_autoptr(GUri) uri = parse_uri(connection);

    return uri && !*(g_uri_get_host(uri) ?: "");
}

virDomain *cli_open_domain(const CliOptions *options, GError **error)
{
    g_autoptr(virConnect) connection = cli_connect(options, error);
    const char *name = options->operands[0];
    virDomain *domain = nullptr;
    guint64 id;

    if (!connection) {
        return nullptr;
    }
    if (g_ascii_string_to_unsigned(name, 10, 0, G_MAXINT, &id, nullptr)) {
        domain = virDomainLookupByID(connection, id);
    } else if (g_uuid_string_is_valid(name)) {
        domain = virDomainLookupByUUIDString(connection, name);
    }
    domain = domain ?: virDomainLookupByName(connection, name);
    if (!domain) {
        cli_libhalite_fail(error, "%s", name);
    }
    return domain;
}

static void free_domain(void *domain)
{
    virDomainFree(domain);
}

GPtrArray *cli_list_domains(virConnect *connection, GError **error)
{
    g_autofree virDomain **domains = nullptr;
    int domain_count = virConnectListAllDomains(connection, &domains, 0);
    GPtrArray *list;

    if (domain_count < 0) {
        cli_libhalite_fail(error, "cannot list the domains");
        return nullptr;
    }
    list = g_ptr_array_new_with_free_func(free_domain);
    for (int i = 0; i < domain_count; i++) {
        g_ptr_array_add(list, domains[i]);
    }
    return list;
}

xmlDoc *cli_parse_libvirt_xml(char *xml, GError **error)
{
    g_autofree char *owned_xml = xml;

    if (!owned_xml) {
        cli_libhalite_fail(error,
                           "cannot get the XML description from libvirt");
        return nullptr;
    }
    return virt_xml_parse(owned_xml, error);
}

bool cli_probe_emulator(virConnect *connection, const char *emulator,
                        xmlNode *domain, GError **error)
{
    g_autofree char *arch =
        domain ? virt_xml_get_text(domain, "os/type/@arch") : nullptr;
    g_autofree char *machine =
        domain ? virt_xml_get_text(domain, "os/type/@machine") : nullptr;
    g_autofree char *type =
        domain ? virt_xml_get_text(domain, "@type") : nullptr;
    g_autofree char *capabilities = virConnectGetDomainCapabilities(
        connection, emulator, arch, machine, type, 0);

    if (capabilities) {
        return true;
    }
    return domain
               ? cli_libhalite_fail(error, CLI_ERROR_CANNOT_RUN)
               : cli_libhalite_fail(error, "libvirt cannot run %s", emulator);
}
