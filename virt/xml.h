/*
 * libxml2 helpers for libvirt's XML documents
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_XML_H
#define VIRT_XML_H

#include <libxml/tree.h>

#include "util/error.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(xmlDoc, xmlFreeDoc)

#define VIRT_FOREACH_ELEMENT(child, parent)                    \
    for (xmlNode *child = xmlFirstElementChild(parent); child; \
         child = xmlNextElementSibling(child))

xmlDoc *virt_xml_parse(const char *text, GError **error);
char *virt_xml_format(xmlDoc *doc);

/* Return the first match of XPath @path from @node, or its text, or NULL. */
xmlNode *virt_xml_find(xmlNode *node, const char *path);
char *virt_xml_get_text(xmlNode *node, const char *path);

/* Return the child @name of @parent, and create it if it does not exist. */
xmlNode *virt_xml_ensure_child(xmlNode *parent, const char *name);

/* Unlink and free @node, which may be NULL. */
void virt_xml_remove(xmlNode *node);

#endif
