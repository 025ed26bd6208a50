/*
 * Print a report as JSON or as text
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/print.h"

#include <stdio.h>

char *cli_make_printable(const char *text)
{
    g_autofree char *valid_text = g_utf8_make_valid(text, -1);
    GString *printable = g_string_new(nullptr);

    for (const char *next = valid_text; *next; next = g_utf8_next_char(next)) {
        gunichar character = g_utf8_get_char(next);

        g_string_append_unichar(printable,
                                g_unichar_iscntrl(character) ? ' ' : character);
    }
    return g_string_free(printable, false);
}

/* An integer whose @key ends in "size" is a byte count. */
static char *format_value(const char *key, JsonNode *node)
{
    if (json_node_get_value_type(node) == G_TYPE_STRING) {
        return cli_make_printable(json_node_get_string(node));
    }
    if (json_node_get_value_type(node) == G_TYPE_DOUBLE) {
        return g_strdup_printf("%.2f", json_node_get_double(node));
    }
    return g_str_has_suffix(key, "size")
               ? g_format_size_full(json_node_get_int(node),
                                    G_FORMAT_SIZE_IEC_UNITS)
               : json_to_string(node, false);
}

static void print_field(JsonObject *object, const char *key, JsonNode *node,
                        void *opaque)
{
    g_autofree char *text = format_value(key, node);

    if (g_str_equal(key, "name")) {
        printf("  %-36s", text);
    } else {
        printf("  %s %s", key, text);
    }
}

static void print_row(JsonArray *array, unsigned index, JsonNode *node,
                      void *opaque)
{
    json_object_foreach_member(json_node_get_object(node), print_field,
                               nullptr);
    putchar('\n');
}

static void print_member(JsonObject *object, const char *key, JsonNode *node,
                         void *opaque)
{
    if (JSON_NODE_HOLDS_ARRAY(node)) {
        printf("%s:\n", key);
        json_array_foreach_element(json_node_get_array(node), print_row,
                                   nullptr);
    } else if (JSON_NODE_HOLDS_OBJECT(node)) {
        printf("%s:\n", key);
        print_row(nullptr, 0, node, nullptr);
    } else {
        g_autofree char *text = format_value(key, node);

        printf("%s: %s\n", key, text);
    }
}

void cli_print_report(const CliOptions *options, JsonObject *report)
{
    g_autoptr(JsonNode) root = json_node_init_object(json_node_alloc(), report);
    g_autofree char *text = json_to_string(root, true);

    if (options->json) {
        puts(text);
    } else {
        json_object_foreach_member(report, print_member, nullptr);
    }
}
