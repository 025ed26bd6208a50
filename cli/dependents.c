/*
 * Find or convert the definitions, saves and snapshots that depend on Halite
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/dependents.h"

#include <stdio.h>

#include "cli/commands.h"
#include "cli/domain.h"
#include "virt/edit.h"
#include "virt/paths.h"

typedef struct DependentSearch {
    const CliOptions *options;
    virDomain *domain;
    JsonArray *dependents;
} DependentSearch;

/* @remedy is the command, less the domain's name, that ends the dependency. */
static void add_dependent(DependentSearch *search, const char *kind,
                          const char *snapshot_name, const char *remedy)
{
    const char *name = virDomainGetName(search->domain);
    g_autofree char *quoted_name = g_shell_quote(name);
    g_autofree char *command = g_strjoin(" ", remedy, quoted_name, nullptr);
    JsonObject *dependent = json_object_new();

    json_object_set_string_member(dependent, "domain", name);
    json_object_set_string_member(dependent, "kind", kind);
    if (snapshot_name) {
        json_object_set_string_member(dependent, "snapshot", snapshot_name);
    }
    json_object_set_string_member(dependent, "way-out", command);
    json_array_add_object_element(search->dependents, dependent);
}

static bool convert_in_place(DependentSearch *search, char *path,
                             GError **error)
{
    CliOptions options = { .operands = (char *[]){ path, path, nullptr },
                           .progress = search->options->progress };

    if (!cli_connection_is_local(virDomainGetConnect(search->domain))) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "cannot convert %s over a remote connection: run "
                           "--convert on the domain's host",
                           path);
    }
    if (!cli_run_convert(&options, error)) {
        g_prefix_error(error, "cannot convert %s: ", path);
        return false;
    }
    if (!search->options->json) {
        printf("converted %s\n", path);
    }
    return true;
}

/* Set @needs_halite for the domain in @xml, which is a libvirt result to free.
 */
static bool check_xml(char *xml, bool *needs_halite, GError **error)
{
    g_autoptr(xmlDoc) doc = cli_parse_libvirt_xml(xml, error);

    *needs_halite = doc && virt_edit_needs_halite(xmlDocGetRootElement(doc));
    return doc;
}

static bool check_managed_save(DependentSearch *search, GError **error)
{
    virDomain *domain = search->domain;
    g_autofree char *path = virt_get_managed_save_path(
        cli_connection_is_system(virDomainGetConnect(domain)),
        virDomainGetName(domain));
    bool needs_halite = false;

    if (virDomainHasManagedSaveImage(domain, 0) &&
        !check_xml(virDomainManagedSaveGetXMLDesc(domain, 0), &needs_halite,
                   error)) {
        return false;
    }
    if (needs_halite && search->options->convert) {
        return convert_in_place(search, path, error);
    }
    if (needs_halite) {
        add_dependent(search, "managed save", nullptr,
                      "halite disable --convert");
    }
    return true;
}

static bool redefine_snapshot(virDomainSnapshot *snapshot, xmlDoc *doc,
                              GError **error)
{
    const char *name = virDomainSnapshotGetName(snapshot);
    g_autofree char *xml = virt_xml_format(doc);
    /*
     * A current snapshot stays current without
     * VIR_DOMAIN_SNAPSHOT_CREATE_CURRENT. With that flag, libvirt discards its
     * record of the overlays that a revert created, and the next revert deletes
     * a disk layer that is in use.
     */
    virDomainSnapshot *redefined =
        virDomainSnapshotCreateXML(virDomainSnapshotGetDomain(snapshot), xml,
                                   VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE);

    if (!redefined) {
        return cli_libhalite_fail(error, "cannot redefine snapshot '%s'", name);
    }
    virDomainSnapshotFree(redefined);
    return true;
}

static bool check_snapshot(DependentSearch *search, virDomainSnapshot *snapshot,
                           GError **error)
{
    static const char *const definition_elements[] = { "domain",
                                                       "inactiveDomain" };
    g_autoptr(xmlDoc) doc = cli_parse_libvirt_xml(
        virDomainSnapshotGetXMLDesc(snapshot, VIR_DOMAIN_SNAPSHOT_XML_SECURE),
        error);
    g_autofree char *memory_path = nullptr;
    bool needs_halite = false;

    if (!doc) {
        return false;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(definition_elements); i++) {
        xmlNode *domain =
            virt_xml_find(xmlDocGetRootElement(doc), definition_elements[i]);

        if (domain && virt_edit_needs_halite(domain)) {
            /* Only <domain> wrote the memory file; a revert runs it too. */
            if (i == 0) {
                memory_path = virt_xml_get_text(domain, "../memory/@file");
            }
            virt_edit_convert_to_stock(domain);
            needs_halite = true;
        }
    }
    if (needs_halite && search->options->convert) {
        return (!memory_path || convert_in_place(search, memory_path, error)) &&
               redefine_snapshot(snapshot, doc, error);
    }
    if (needs_halite) {
        add_dependent(search, "snapshot", virDomainSnapshotGetName(snapshot),
                      "halite disable --convert");
    }
    return true;
}

static bool check_snapshots(DependentSearch *search, GError **error)
{
    const char *name = virDomainGetName(search->domain);
    g_autofree virDomainSnapshot **snapshots = nullptr;
    int snapshot_count =
        virDomainListAllSnapshots(search->domain, &snapshots, 0);
    bool ok = snapshot_count >= 0 ||
              cli_libhalite_fail(
                  error, "cannot list the snapshots of domain '%s'", name);

    for (int i = 0; i < snapshot_count; i++) {
        ok = ok && check_snapshot(search, snapshots[i], error);
        virDomainSnapshotFree(snapshots[i]);
    }
    return ok;
}

bool cli_find_dependents(const CliOptions *options, virDomain *domain,
                         JsonArray *dependents, GError **error)
{
    DependentSearch search = { options, domain, dependents };
    bool definition_needs_halite = false, guest_needs_halite = false;

    if ((virDomainIsPersistent(domain) &&
         !check_xml(virDomainGetXMLDesc(domain, VIR_DOMAIN_XML_INACTIVE),
                    &definition_needs_halite, error)) ||
        (virDomainIsActive(domain) && !check_xml(virDomainGetXMLDesc(domain, 0),
                                                 &guest_needs_halite, error))) {
        return false;
    }
    if (definition_needs_halite) {
        add_dependent(&search, "definition", nullptr, "halite disable");
    }
    if (guest_needs_halite) {
        add_dependent(&search, "running guest", nullptr, "virsh shutdown");
    }
    return check_managed_save(&search, error) &&
           check_snapshots(&search, error);
}

static void print_dependent(JsonArray *dependents, unsigned index,
                            JsonNode *node, void *opaque)
{
    JsonObject *dependent = json_node_get_object(node);

    printf("  %s: %s", json_object_get_string_member(dependent, "domain"),
           json_object_get_string_member(dependent, "kind"));
    if (json_object_has_member(dependent, "snapshot")) {
        printf(" '%s'", json_object_get_string_member(dependent, "snapshot"));
    }
    printf("; to resolve, run: %s\n",
           json_object_get_string_member(dependent, "way-out"));
}

void cli_print_dependents(JsonArray *dependents)
{
    if (json_array_get_length(dependents)) {
        /* packaging/halite/prerm matches this line. */
        puts("These need Halite:");
        json_array_foreach_element(dependents, print_dependent, nullptr);
    }
    puts("libvirt keeps no list of the files from 'virsh save'.  Those saved "
         "with Halite\nneed it until converted: halite convert FILE FILE");
}
