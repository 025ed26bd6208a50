/*
 * Query the status socket of a domain's QEMU
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/qemu-status.h"

#include <errno.h>
#include <gio/gio.h>
#include <gio/gunixsocketaddress.h>

#include "cli/domain.h"
#include "cli/path.h"
#include "cli/print.h"
#include "virt/domain-files.h"
#include "virt/paths.h"
#include "virt/settings.h"

constexpr int TIMEOUT_SECONDS = 10;
constexpr size_t REPORT_SIZE_MAX = 4 << 20;

static GSocket *connect_socket(const char *name, GError **error)
{
    g_autoptr(GSocketAddress) address = nullptr;
    g_autoptr(GSocket) socket = nullptr;
    g_auto(CliPath) path = { 0 };
    g_autofree char *alias = nullptr;

    if (!cli_path_resolve(&path, name, error)) {
        return nullptr;
    }
    if (!S_ISSOCK(path.stat.st_mode) || path.stat.st_nlink != 1) {
        (void)halite_fail(
            error, HALITE_ERROR_SYSTEM,
            "expected a socket with 1 hard link, found mode %#o with %ju",
            path.stat.st_mode, (uintmax_t)path.stat.st_nlink);
        return nullptr;
    }
    socket = g_socket_new(G_SOCKET_FAMILY_UNIX, G_SOCKET_TYPE_STREAM,
                          G_SOCKET_PROTOCOL_DEFAULT, error);
    if (!socket) {
        return nullptr;
    }
    alias = cli_path_get_alias(&path);
    address = g_unix_socket_address_new(alias);
    g_socket_set_timeout(socket, TIMEOUT_SECONDS);
    return g_socket_connect(socket, address, nullptr, error)
               ? g_steal_pointer(&socket)
               : nullptr;
}

static bool receive_all(GSocket *socket, GString *text, GError **error)
{
    int64_t deadline_us =
        g_get_monotonic_time() + TIMEOUT_SECONDS * G_TIME_SPAN_SECOND;
    char buffer[4096];
    ssize_t size;

    while ((size = g_socket_receive(socket, buffer, sizeof(buffer), nullptr,
                                    error)) > 0) {
        g_string_append_len(text, buffer, size);
        if (text->len > REPORT_SIZE_MAX) {
            return halite_fail(error, HALITE_ERROR_SYSTEM,
                               "the report exceeds the limit of %zu bytes",
                               REPORT_SIZE_MAX);
        }
        if (g_get_monotonic_time() > deadline_us) {
            return halite_fail(
                error, HALITE_ERROR_SYSTEM,
                "timed out after %d s, with %zu bytes of the report received",
                TIMEOUT_SECONDS, text->len);
        }
    }
    return !size;
}

static JsonNode *fetch_report(const char *path, GError **error)
{
    g_autoptr(GSocket) socket = connect_socket(path, error);
    g_autoptr(JsonParser) parser = json_parser_new();
    g_autoptr(GString) text = g_string_new(nullptr);
    JsonNode *root;

    if (!socket || !receive_all(socket, text, error) ||
        !json_parser_load_from_data(parser, text->str, text->len, error)) {
        return nullptr;
    }
    root = json_parser_get_root(parser);
    if (!root || !JSON_NODE_HOLDS_OBJECT(root)) {
        (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                          "the report is %s, expected a JSON object",
                          root ? json_node_type_name(root) : "empty");
        return nullptr;
    }
    return json_node_copy(root);
}

static char *get_socket_path(virConnect *connection, xmlNode *domain,
                             GError **error)
{
    g_autofree char *directory = nullptr;

    if (!cli_connection_is_local(connection)) {
        (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                          "the libvirt connection is remote: run this "
                          "command on the domain's host");
        return nullptr;
    }
    directory = virt_get_private_directory(cli_connection_is_system(connection),
                                           domain, error);
    return directory ? g_build_filename(directory, VIRT_STATUS_SOCKET, nullptr)
                     : nullptr;
}

bool cli_fetch_qemu_status(virConnect *connection, xmlNode *domain,
                           JsonNode **replies, GError **error)
{
    g_autofree char *path = nullptr;
    struct stat st;

    *replies = nullptr;
    if (!virt_emulator_is_halite(domain)) {
        return true;
    }
    path = get_socket_path(connection, domain, error);
    if (!path) {
        return false;
    }
    if (lstat(path, &st) && errno == ENOENT) {
        return true;
    }
    *replies = fetch_report(path, error);
    if (!*replies) {
        g_prefix_error(error, "cannot query QEMU at %s: ", path);
    }
    return *replies;
}

JsonArray *cli_find_reply_values(JsonNode *replies, const char *path,
                                 GType type)
{
    g_autoptr(JsonNode) matches = json_path_query(path, replies, nullptr);
    JsonArray *all_values = json_node_get_array(matches);
    JsonArray *typed_values = json_array_new();

    for (unsigned i = 0; i < json_array_get_length(all_values); i++) {
        if (json_node_get_value_type(json_array_get_element(all_values, i)) ==
            type) {
            json_array_add_element(typed_values,
                                   json_array_dup_element(all_values, i));
        }
    }
    return typed_values;
}

char *cli_get_reply_string(JsonNode *replies, const char *path)
{
    g_autoptr(JsonArray) matches =
        cli_find_reply_values(replies, path, G_TYPE_STRING);

    return json_array_get_length(matches)
               ? cli_make_printable(json_array_get_string_element(matches, 0))
               : nullptr;
}
