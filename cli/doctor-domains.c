/*
 * halite doctor's checks of each domain's settings and running QEMU
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/doctor-domains.h"

#include "cli/domain.h"
#include "cli/qemu-status.h"
#include "virt/apparmor.h"
#include "virt/paths.h"
#include "virt/settings.h"

static void check_running_qemu(CliDoctor *doctor, const char *name,
                               xmlNode *root)
{
    g_autoptr(JsonNode) replies = nullptr;
    g_autofree char *settings_error = nullptr;
    g_autofree char *restore_error = nullptr;
    g_autoptr(GError) error = nullptr;

    if (doctor->uses_apparmor && virt_emulator_is_halite(root) &&
        virt_apparmor_lacks_rules(root)) {
        cli_doctor_add_finding(
            doctor, "install with PREFIX=/usr; then save and restore it",
            "%s runs without Halite's AppArmor rules", name);
    }
    if (!cli_fetch_qemu_status(doctor->connection, root, &replies, &error)) {
        cli_doctor_add_finding(
            doctor, CLI_REMEDY_RUN_AS_ROOT ", and read the domain's log",
            "%s: %s", name, error->message);
        return;
    }
    if (!replies) {
        if (virt_settings_find(root)) {
            cli_doctor_add_finding(doctor,
                                   CLI_REMEDY_RELOAD_HOOKS
                                   "; then shut the domain down and start it",
                                   "%s runs without its settings", name);
        }
        return;
    }
    settings_error = cli_get_reply_string(replies, "$.settings.error");
    if (settings_error) {
        cli_doctor_add_finding(doctor, "shut the domain down and start it",
                               "%s runs without its settings: %s", name,
                               settings_error);
    }
    restore_error = cli_get_reply_string(replies, "$.query-halite.error");
    if (restore_error) {
        cli_doctor_add_finding(
            doctor, "shut the guest down before it accesses a missing page",
            "%s was not fully restored: %s", name, restore_error);
    }
}

/* @xml_flags selects the persistent definition or the live one. */
static void check_domain(CliDoctor *doctor, virDomain *domain,
                         unsigned xml_flags)
{
    g_autoptr(xmlDoc) doc =
        cli_parse_libvirt_xml(virDomainGetXMLDesc(domain, xml_flags), nullptr);
    xmlNode *root = xmlDocGetRootElement(doc);
    xmlNode *element = root ? virt_settings_find(root) : nullptr;
    const char *name = virDomainGetName(domain);
    bool is_live = !(xml_flags & VIR_DOMAIN_XML_INACTIVE);
    g_autoptr(GError) error = nullptr;
    g_autoptr(GKeyFile) settings =
        element ? virt_settings_parse(element, &error) : nullptr;

    if (error) {
        cli_doctor_add_finding(
            doctor,
            is_live ? "correct it with 'virsh metadata --live'"
                    : "correct it with 'virsh edit'",
            "%s%s: %s", name, is_live ? " (running)" : "", error->message);
    } else if (element && !is_live && !virt_emulator_is_halite(root)) {
        cli_doctor_add_finding(
            doctor, "run 'halite enable' or 'halite disable'",
            "%s has Halite's settings but another <emulator>", name);
    }
    if (root && is_live) {
        check_running_qemu(doctor, name, root);
    }
}

void cli_doctor_check_domains(CliDoctor *doctor)
{
    g_autoptr(GError) error = nullptr;
    g_autoptr(GPtrArray) domains = cli_list_domains(doctor->connection, &error);
    unsigned initial_fault_count = doctor->fault_count;

    if (!domains) {
        cli_doctor_add_finding(doctor, CLI_REMEDY_RUN_AS_ROOT, "%s",
                               error->message);
        return;
    }
    for (unsigned i = 0; i < domains->len; i++) {
        check_domain(doctor, domains->pdata[i], VIR_DOMAIN_XML_INACTIVE);
        if (virDomainIsActive(domains->pdata[i]) > 0) {
            check_domain(doctor, domains->pdata[i], 0);
        }
    }
    if (doctor->fault_count == initial_fault_count) {
        cli_doctor_add_finding(doctor, nullptr, "%u checked", domains->len);
    }
}
