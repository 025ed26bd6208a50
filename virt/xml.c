/*
 * libxml2 helpers for libvirt's XML documents
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virt/xml.h"

#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <string.h>

xmlDoc *virt_xml_parse(const char *text, GError **error)
{
    xmlDoc *doc = xmlReadMemory(text, strlen(text), nullptr, "UTF-8",
                                XML_PARSE_NONET | XML_PARSE_NOERROR |
                                    XML_PARSE_NOWARNING);

    if (!doc) {
        const xmlError *cause = xmlGetLastError();
        g_autofree char *message =
            g_strdup(cause ? cause->message : "the document is empty");

        (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                          "malformed XML at line %d: %s",
                          cause ? cause->line : 1, g_strchomp(message));
    }
    return doc;
}

char *virt_xml_format(xmlDoc *doc)
{
    xmlBuffer *buffer = xmlBufferCreate();
    char *text;

    xmlNodeDump(buffer, doc, xmlDocGetRootElement(doc), 0, 0);
    text = g_strconcat((const char *)xmlBufferContent(buffer), "\n", nullptr);
    xmlBufferFree(buffer);
    return text;
}

xmlNode *virt_xml_find(xmlNode *node, const char *path)
{
    xmlXPathContext *context = xmlXPathNewContext(node->doc);
    xmlXPathObject *result = xmlXPathNodeEval(node, BAD_CAST path, context);
    xmlNode *first = xmlXPathNodeSetItem(result->nodesetval, 0);

    xmlXPathFreeObject(result);
    xmlXPathFreeContext(context);
    return first;
}

char *virt_xml_get_text(xmlNode *node, const char *path)
{
    xmlChar *content = xmlNodeGetContent(virt_xml_find(node, path));
    char *text = g_strdup((const char *)content);

    xmlFree(content);
    return text;
}

xmlNode *virt_xml_ensure_child(xmlNode *parent, const char *name)
{
    return virt_xml_find(parent, name)
               ?: xmlNewChild(parent, nullptr, BAD_CAST name, nullptr);
}

void virt_xml_remove(xmlNode *node)
{
    xmlUnlinkNode(node);
    xmlFreeNode(node);
}
