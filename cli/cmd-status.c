/*
 * halite status: report a domain's features and their statistics
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/commands.h"
#include "cli/domain.h"
#include "cli/print.h"
#include "cli/qemu-conf.h"
#include "cli/qemu-status.h"
#include "guestmem/ram-map.h"
#include "virt/paths.h"
#include "virt/settings.h"

/* Return the sum of the integers that match @path, at most INT64_MAX. */
static int64_t sum_integers(JsonNode *replies, const char *path)
{
    g_autoptr(JsonArray) numbers =
        cli_find_reply_values(replies, path, G_TYPE_INT64);
    uint64_t sum = 0;

    for (unsigned i = 0; i < json_array_get_length(numbers); i++) {
        sum += json_array_get_int_element(numbers, i);
    }
    return MIN(sum, INT64_MAX);
}

static bool is_any_true(JsonNode *replies, const char *path)
{
    g_autoptr(JsonArray) flags =
        cli_find_reply_values(replies, path, G_TYPE_BOOLEAN);

    for (unsigned i = 0; i < json_array_get_length(flags); i++) {
        if (json_array_get_boolean_element(flags, i)) {
            return true;
        }
    }
    return false;
}

/*
 * Copy @member of the query-halite reply to @key of @object.  Return false if
 * it is absent or not of @type.
 */
static bool copy_member(JsonObject *object, const char *key, JsonNode *replies,
                        const char *member, GType type)
{
    g_autofree char *path = g_strconcat("$.query-halite.", member, nullptr);
    g_autoptr(JsonArray) matches = cli_find_reply_values(replies, path, type);

    if (json_array_get_length(matches)) {
        json_object_set_member(object, key, json_array_dup_element(matches, 0));
    }
    return json_array_get_length(matches);
}

static JsonObject *add_object(JsonObject *report, const char *key)
{
    JsonObject *object = json_object_new();

    json_object_set_object_member(report, key, object);
    return object;
}

static void describe_image(JsonObject *report, JsonNode *replies)
{
    int64_t total_size = sum_integers(replies, "$.query-halite.total");
    int64_t remaining_size = sum_integers(replies, "$.query-halite.remaining");
    JsonObject *object;

    if (!total_size) {
        return;
    }
    object = add_object(report, "image");
    copy_member(object, "status", replies, "status", G_TYPE_STRING);
    json_object_set_int_member(
        object, "percent",
        100.0 * (total_size - MIN(remaining_size, total_size)) / total_size);
    json_object_set_int_member(object, "remaining-size", remaining_size);
    if (copy_member(object, "lazy", replies, "lazy", G_TYPE_BOOLEAN)) {
        copy_member(object, "faults", replies, "faults", G_TYPE_INT64);
        copy_member(object, "needs-file", replies, "needs-image",
                    G_TYPE_BOOLEAN);
        copy_member(object, "because", replies, "eager-reason", G_TYPE_STRING);
    }
    copy_member(object, "missing-pages", replies, "missing-pages",
                G_TYPE_INT64);
    copy_member(object, "error", replies, "error", G_TYPE_STRING);
}

static void describe_savings(JsonObject *report, const char *direction,
                             int64_t ram_size, int64_t stock_size,
                             int64_t wire_size)
{
    JsonObject *object = add_object(report, "mig");

    json_object_set_string_member(object, "direction", direction);
    json_object_set_string_member(object, "scope", "RAM only");
    json_object_set_int_member(object, "ram-size", ram_size);
    json_object_set_int_member(object, "stock-size", stock_size);
    json_object_set_int_member(object, "wire-size", wire_size);
    json_object_set_double_member(object, "percent-saved",
                                  100 - 100.0 * wire_size / MAX(stock_size, 1));
}

/*
 * Report the outgoing migration if there is one, and otherwise the incoming
 * one: a source QEMU exits on success, so only the destination has the totals.
 */
static void describe_mig(JsonObject *report, JsonNode *replies)
{
    int64_t sent_page_count =
        MIN(sum_integers(replies, "$.query-migrate.mig.types[*].pages"),
            INT64_MAX / GUESTMEM_PAGE_SIZE);
    int64_t received_ram_size = sum_integers(replies, "$.mig-arrival.ram");

    if (sent_page_count) {
        describe_savings(
            report, "out", sent_page_count * GUESTMEM_PAGE_SIZE,
            sum_integers(replies, "$.query-migrate.mig.stock-bytes"),
            sum_integers(replies, "$.query-migrate.mig.types[*].bytes"));
    } else if (received_ram_size) {
        describe_savings(report, "in", received_ram_size,
                         sum_integers(replies, "$.mig-arrival.stock-bytes"),
                         sum_integers(replies, "$.mig-arrival.bytes"));
    }
}

static void describe_vic(JsonObject *report, JsonNode *replies)
{
    int64_t completion_count =
        sum_integers(replies, "$.query-vic[*].queues[*].completions");
    int64_t interrupt_count =
        sum_integers(replies, "$.query-vic[*].queues[*].deliveries");
    JsonObject *object;

    if (!completion_count) {
        return;
    }
    object = add_object(report, "vic");
    json_object_set_int_member(object, "completions", completion_count);
    json_object_set_int_member(object, "interrupts", interrupt_count);
    json_object_set_double_member(object, "ratio",
                                  (double)interrupt_count / completion_count);
}

static void add_feature_names(JsonObject *report, const char *key,
                              const bool *is_enabled)
{
    g_autoptr(GString) names = g_string_new(nullptr);

    for (VirtFeature feature = 0; feature < VIRT_FEATURE_COUNT; feature++) {
        if (is_enabled[feature]) {
            g_string_append_printf(names, " %s", virt_feature_names[feature]);
        }
    }
    json_object_set_string_member(report, key,
                                  names->len ? names->str + 1 : "none");
}

/*
 * Invalid settings enable no feature.  They do not fail the command, so that
 * the state of a running guest is still reported.
 */
static void describe_definition(JsonObject *report, xmlNode *domain)
{
    xmlNode *element = virt_settings_find(domain);
    g_autoptr(GError) error = nullptr;
    g_autoptr(GKeyFile) settings =
        element ? virt_settings_parse(element, &error) : nullptr;
    bool enabled[VIRT_FEATURE_COUNT];

    for (VirtFeature feature = 0; feature < VIRT_FEATURE_COUNT; feature++) {
        enabled[feature] =
            settings && virt_settings_has_feature(settings, feature);
    }
    add_feature_names(report, "enabled", enabled);
    if (error) {
        json_object_set_string_member(report, "definition-error",
                                      error->message);
    }
}

static void copy_string(JsonObject *report, const char *key, JsonNode *replies,
                        const char *path)
{
    g_autofree char *text = cli_get_reply_string(replies, path);

    if (text) {
        json_object_set_string_member(report, key, text);
    }
}

static void describe_features(JsonObject *report, virConnect *connection,
                              JsonNode *replies)
{
    g_autofree char *compressor =
        cli_get_qemu_conf_compressor(connection, "save_image_format");
    bool is_save_enabled = is_any_true(replies, "$.settings.save");
    bool in_effect[VIRT_FEATURE_COUNT] = {
        [VIRT_SAVE] = is_save_enabled && !compressor,
        [VIRT_MIG] = is_any_true(replies, "$.settings.mig"),
        [VIRT_VIC] = is_any_true(replies, "$.query-vic[*].enabled"),
    };

    /* A QEMU that was started before an upgrade may not report "settings". */
    if (!json_object_has_member(json_node_get_object(replies), "settings")) {
        json_object_set_string_member(report, "in-effect", "unknown");
        return;
    }
    add_feature_names(report, "in-effect", in_effect);
    copy_string(report, "settings-ignored", replies, "$.settings.error");
    if (is_save_enabled && compressor) {
        g_autofree char *reason = g_strdup_printf(
            "qemu.conf has save_image_format = \"%s\"", compressor);

        json_object_set_string_member(report, "stock-saves", reason);
    } else {
        copy_string(report, "stock-saves", replies, "$.settings.save-error");
    }
}

static bool describe_running_domain(JsonObject *report, virDomain *domain,
                                    GError **error)
{
    g_autoptr(xmlDoc) doc =
        cli_parse_libvirt_xml(virDomainGetXMLDesc(domain, 0), error);
    virConnect *connection = virDomainGetConnect(domain);
    xmlNode *root = xmlDocGetRootElement(doc);
    g_autoptr(JsonNode) replies = nullptr;

    if (!doc || !cli_fetch_qemu_status(connection, root, &replies, error)) {
        return false;
    }
    if (replies) {
        describe_features(report, connection, replies);
        describe_image(report, replies);
        describe_mig(report, replies);
        describe_vic(report, replies);
        return true;
    }
    json_object_set_string_member(report, "in-effect", "none");
    if (virt_settings_find(root)) {
        json_object_set_string_member(
            report, "settings-ignored",
            virt_emulator_is_halite(root)
                ? "QEMU was started without them"
                : "the <emulator> is not " VIRT_EMULATOR);
    }
    return true;
}

bool cli_run_status(const CliOptions *options, GError **error)
{
    g_autoptr(virDomain) domain = cli_open_domain(options, error);
    g_autoptr(JsonObject) report = json_object_new();
    g_autoptr(xmlDoc) doc = nullptr;
    bool is_running;

    if (!domain) {
        return false;
    }
    doc = cli_parse_libvirt_xml(
        virDomainGetXMLDesc(domain, VIR_DOMAIN_XML_INACTIVE), error);
    is_running = virDomainIsActive(domain) > 0;
    json_object_set_string_member(report, "domain", virDomainGetName(domain));
    json_object_set_boolean_member(report, "running", is_running);
    if (!doc) {
        return false;
    }
    describe_definition(report, xmlDocGetRootElement(doc));
    if (is_running && !describe_running_domain(report, domain, error)) {
        return false;
    }
    cli_print_report(options, report);
    return true;
}
