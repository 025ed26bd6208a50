/*
 * Edit a domain's persistent definition, and report the changes
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_DOMAIN_EDIT_H
#define CLI_DOMAIN_EDIT_H

#include <json-glib/json-glib.h>
#include <libvirt/libvirt.h>
#include <stdbool.h>

#include "cli/options.h"
#include "virt/xml.h"

typedef struct CliDomainEdit {
    virDomain *domain;
    xmlDoc *doc;           /* a copy of the definition */
    xmlNode *root;         /* of @doc */
    unsigned feature_mask; /* a bit for each selected VirtFeature */
    GPtrArray *changes;    /* a line of text for each change made to @doc */
    GPtrArray *notes;      /* static strings to print after the changes */
} CliDomainEdit;

/* Fetch the definition of the first operand.  Clear @edit even on failure. */
[[nodiscard]] bool cli_domain_edit_begin(CliDomainEdit *edit,
                                         const CliOptions *options,
                                         GError **error);

/*
 * Redefine the domain if @edit has changes.  libvirt validates each device
 * against the emulator, and keeps the old definition on failure.
 */
[[nodiscard]] bool cli_domain_edit_commit(CliDomainEdit *edit,
                                          const char *error_prefix,
                                          GError **error);

/* @dependents is from cli_find_dependents(), or NULL to omit that section. */
void cli_domain_edit_print_report(const CliDomainEdit *edit,
                                  const CliOptions *options,
                                  JsonArray *dependents);

void cli_domain_edit_clear(CliDomainEdit *edit);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CliDomainEdit, cli_domain_edit_clear)

#endif
