/*
 * Edit a domain's persistent definition, and report the changes
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/domain-edit.h"

#include <stdio.h>

#include "cli/dependents.h"
#include "cli/domain.h"
#include "cli/print.h"
#include "virt/edit.h"

bool cli_domain_edit_begin(CliDomainEdit *edit, const CliOptions *options,
                           GError **error)
{
    edit->changes = g_ptr_array_new_with_free_func(g_free);
    edit->notes = g_ptr_array_new();
    for (VirtFeature feature = 0; feature < VIRT_FEATURE_COUNT; feature++) {
        edit->feature_mask |= options->features[feature] << feature;
    }
    edit->feature_mask = edit->feature_mask ?: VIRT_ALL_FEATURES;
    edit->domain = cli_open_domain(options, error);
    if (!edit->domain) {
        return false;
    }
    if (!virDomainIsPersistent(edit->domain)) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "domain '%s' is transient, and has no definition to "
                           "edit: see 'virsh define'",
                           virDomainGetName(edit->domain));
    }
    edit->doc = cli_parse_libvirt_xml(
        virDomainGetXMLDesc(edit->domain,
                            VIR_DOMAIN_XML_INACTIVE | VIR_DOMAIN_XML_SECURE),
        error);
    edit->root = xmlDocGetRootElement(edit->doc);
    return edit->doc;
}

bool cli_domain_edit_commit(CliDomainEdit *edit, const char *error_prefix,
                            GError **error)
{
    g_autofree char *xml = virt_xml_format(edit->doc);
    g_autoptr(virDomain) new_domain = nullptr;

    if (!edit->changes->len) {
        return true;
    }
    new_domain = virDomainDefineXML(virDomainGetConnect(edit->domain), xml);
    return new_domain || cli_libhalite_fail(error, "%s", error_prefix);
}

/* Return a sentence that says when the changes take effect. */
static const char *describe_effect(const CliDomainEdit *edit)
{
    if (!edit->changes->len) {
        return "No changes were needed.";
    }
    if (virDomainIsActive(edit->domain)) {
        return "This takes effect after a shutdown and a start; a reboot, or a "
               "save and a restore, is not enough.";
    }
    if (virDomainHasManagedSaveImage(edit->domain, 0) > 0) {
        return "The next start restores the managed save unchanged.  This "
               "takes effect at the start after that guest shuts down.";
    }
    return "This takes effect at the next start.";
}

static void add_string_array(JsonObject *report, const char *key,
                             GPtrArray *lines)
{
    JsonArray *array = json_array_new();

    for (unsigned i = 0; i < lines->len; i++) {
        json_array_add_string_element(array, lines->pdata[i]);
    }
    json_object_set_array_member(report, key, array);
}

void cli_domain_edit_print_report(const CliDomainEdit *edit,
                                  const CliOptions *options,
                                  JsonArray *dependents)
{
    g_autoptr(JsonObject) report = json_object_new();
    const char *name = virDomainGetName(edit->domain);

    if (options->json) {
        json_object_set_string_member(report, "domain", name);
        add_string_array(report, "changes", edit->changes);
        json_object_set_string_member(report, "effect", describe_effect(edit));
        add_string_array(report, "notes", edit->notes);
        if (dependents) {
            json_object_set_array_member(report, "needs",
                                         json_array_ref(dependents));
        }
        cli_print_report(options, report);
        return;
    }
    for (unsigned i = 0; i < edit->changes->len; i++) {
        printf("%s: %s\n", name, (char *)edit->changes->pdata[i]);
    }
    puts(describe_effect(edit));
    for (unsigned i = 0; i < edit->notes->len; i++) {
        puts(edit->notes->pdata[i]);
    }
    if (dependents) {
        cli_print_dependents(dependents);
    }
}

void cli_domain_edit_clear(CliDomainEdit *edit)
{
    g_clear_pointer(&edit->domain, virDomainFree);
    xmlFreeDoc(edit->doc);
    g_ptr_array_unref(edit->changes);
    g_ptr_array_unref(edit->notes);
}
