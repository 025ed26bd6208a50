/*
 * Parse and validate Halite's settings in a domain's <metadata>
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virt/settings.h"

#include <string.h>

#include "common/parameters.h"
#include "virt/domain-files.h"

#define MIGRATION_TYPE "migration"

const char *const virt_feature_names[] = { "save", "mig", "vic" };

/* The attribute NAME of a feature sets the parameter @prefix + NAME. */
typedef struct Feature {
    const char *qom_type; /* the owner of the parameters */
    const char *prefix;
    const char *enable_parameter; /* NULL if there is none */
} Feature;

static const Feature features[VIRT_FEATURE_COUNT] = {
    [VIRT_SAVE] = { MIGRATION_TYPE, "halite-", nullptr },
    [VIRT_MIG] = { MIGRATION_TYPE, "mig-", "mig-auto" },
    [VIRT_VIC] = { "virtio-scsi-device", "vic-", "vic" },
};

/* The attribute of every feature's element that is not a parameter */
static const HaliteParamSpec enabled_spec = { .name = "enabled",
                                              .type = HALITE_PARAM_BOOL };

static bool name_equals(const xmlChar *input, const char *name)
{
    return !xmlStrcasecmp(input, BAD_CAST name);
}

static bool is_halite_element(xmlNode *node)
{
    return node->ns && (name_equals(node->ns->prefix, VIRT_PREFIX) ||
                        xmlStrcasestr(node->ns->href, BAD_CAST "urn:halite"));
}

xmlNode *virt_settings_find(xmlNode *domain)
{
    VIRT_FOREACH_ELEMENT(node, virt_xml_find(domain, "metadata")) {
        if (is_halite_element(node)) {
            return node;
        }
    }
    return nullptr;
}

xmlNode *virt_settings_find_child(xmlNode *settings, const char *name)
{
    VIRT_FOREACH_ELEMENT(node, settings) {
        if (name_equals(node->name, name)) {
            return node;
        }
    }
    return nullptr;
}

xmlAttr *virt_settings_find_attribute(xmlNode *element, const char *name)
{
    xmlAttr *attribute = element->properties;

    while (attribute && !name_equals(attribute->name, name)) {
        attribute = attribute->next;
    }
    return attribute;
}

/*
 * Return @text in lower case and in Unicode NFKC (which maps no-break spaces
 * and full-width digits to ASCII), without format characters such as a byte
 * order mark, and without leading or trailing whitespace.
 */
static char *normalize_text(const char *text)
{
    g_autofree char *normalized = g_utf8_normalize(text, -1, G_NORMALIZE_NFKC);
    g_autoptr(GString) visible = g_string_new(nullptr);

    for (const char *next = normalized; *next; next = g_utf8_next_char(next)) {
        if (g_unichar_type(g_utf8_get_char(next)) != G_UNICODE_FORMAT) {
            g_string_append_unichar(visible, g_utf8_get_char(next));
        }
    }
    return g_ascii_strdown(g_strstrip(visible->str), -1);
}

static bool parse_number(char *text, unsigned shift, uint64_t *number)
{
    guint64 unit_count;

    if (!g_ascii_string_to_unsigned(g_strchomp(text), 10, 0,
                                    G_MAXUINT64 >> shift, &unit_count,
                                    nullptr)) {
        return false;
    }
    *number = unit_count << shift;
    return true;
}

/* Remove the unit from the end of @text, and return its power of 2. */
static unsigned strip_size_unit(char *text)
{
    static const char letters[] = "kmg";
    char *unit = strpbrk(text, letters);
    unsigned shift = 0;

    if (unit && (!unit[1] || g_str_equal(unit + 1, "ib"))) {
        shift = 10 * (strchr(letters, *unit) - letters + 1);
        *unit = 0;
    }
    return shift;
}

static char *describe_range(const HaliteParamSpec *spec)
{
    HaliteParamRange range = halite_param_get_range(spec, HALITE_PARAM_IN_XML);
    g_autofree char *min = halite_param_format_number(spec, range.min);
    g_autofree char *max = halite_param_format_number(spec, range.max);
    GString *text = g_string_new(nullptr);

    g_string_append_printf(text, "at least %s", min);
    if (range.max != UINT64_MAX) {
        g_string_append_printf(text, " and at most %s", max);
    }
    g_string_append(text, range.allows_zero ? ", or 0" : "");
    return g_string_free(text, false);
}

/*
 * Each convert_*() function returns @input in QEMU's syntax, or NULL with a
 * description of the valid values in *@expected.
 */

static char *convert_number(const HaliteParamSpec *spec, const char *input,
                            char **expected)
{
    g_autofree char *text = normalize_text(input);
    bool is_size = spec->type == HALITE_PARAM_SIZE;
    uint64_t number;

    if (!parse_number(text, is_size ? strip_size_unit(text) : 0, &number)) {
        *expected =
            g_strdup(is_size ? "a whole number of bytes, KiB, MiB or GiB"
                             : "a whole number, in digits only");
        return nullptr;
    }
    if (!halite_param_is_in_range(spec, HALITE_PARAM_IN_XML, number)) {
        *expected = describe_range(spec);
        return nullptr;
    }
    /* Reformat it, because QEMU parses a leading zero as octal. */
    return g_strdup_printf("%" G_GUINT64_FORMAT, number);
}

static char *convert_bool(const char *input, char **expected)
{
    static const char *const on[] = { "on", "yes", "true", "1", nullptr };
    static const char *const off[] = { "off", "no", "false", "0", nullptr };
    g_autofree char *text = normalize_text(input);

    if (g_strv_contains(on, text)) {
        return g_strdup("on");
    }
    if (g_strv_contains(off, text)) {
        return g_strdup("off");
    }
    *expected = g_strdup("on|off");
    return nullptr;
}

static char *convert_enum(const HaliteParamSpec *spec, const char *input,
                          char **expected)
{
    g_autofree char *text = normalize_text(input);

    if (halite_param_parse_enum(spec, text, nullptr) < 0) {
        *expected = g_strjoinv("|", (char **)spec->choices);
        return nullptr;
    }
    return g_steal_pointer(&text);
}

static char *convert_path(const char *input, char **expected)
{
    g_autofree char *path = g_strstrip(g_strdup(input));

    if (*path != '/' || strpbrk(path, "\r\n")) {
        *expected = g_strdup("an absolute path on one line");
        return nullptr;
    }
    return g_steal_pointer(&path);
}

static char *convert_value(const HaliteParamSpec *spec, const char *input,
                           char **expected)
{
    switch (spec->type) {
    case HALITE_PARAM_BOOL:
        return convert_bool(input, expected);
    case HALITE_PARAM_UINT8:
    case HALITE_PARAM_UINT32:
    case HALITE_PARAM_SIZE:
        return convert_number(spec, input, expected);
    case HALITE_PARAM_ENUM:
        return convert_enum(spec, input, expected);
    case HALITE_PARAM_PATH:
        return convert_path(input, expected);
    case HALITE_PARAM_FLAGS:
        break; /* no parameter of this type has an attribute */
    }
    g_assert_not_reached();
}

static bool store_attribute(GKeyFile *parsed, const char *group,
                            const char *key, xmlAttr *attribute,
                            const HaliteParamSpec *spec, GError **error)
{
    const char *name = (const char *)attribute->name;
    g_autofree char *input = virt_xml_get_text((xmlNode *)attribute, ".");
    g_autofree char *expected = nullptr;
    g_autofree char *value = convert_value(spec, input, &expected);

    if (virt_settings_find_attribute(attribute->parent, name) != attribute) {
        return halite_fail(error, HALITE_ERROR_SYSTEM, "'%s' is given twice",
                           name);
    }
    if (!value) {
        return halite_fail(error, HALITE_ERROR_SYSTEM, "%s='%s' must be %s",
                           name, input, expected);
    }
    g_key_file_set_value(parsed, group, key, value);
    return true;
}

static bool parse_attribute(GKeyFile *parsed, VirtFeature id,
                            xmlAttr *attribute, GError **error)
{
    const Feature *feature = &features[id];
    g_autoptr(GString) valid_names = g_string_new(enabled_spec.name);

    if (name_equals(attribute->name, enabled_spec.name)) {
        return store_attribute(parsed, VIRT_SETTINGS_GROUP,
                               virt_feature_names[id], attribute, &enabled_spec,
                               error);
    }
    for (const HaliteParamSpec *spec = halite_params; spec->name; spec++) {
        const char *name;

        if (spec->no_xml_attribute ||
            !g_str_has_prefix(spec->name, feature->prefix)) {
            continue;
        }
        name = spec->name + strlen(feature->prefix);
        if (name_equals(attribute->name, name)) {
            return store_attribute(parsed, feature->qom_type, spec->name,
                                   attribute, spec, error);
        }
        g_string_append_printf(valid_names, ", %s", name);
    }
    return halite_fail(error, HALITE_ERROR_SYSTEM,
                       "unknown attribute '%s'; expected one of %s",
                       attribute->name, valid_names->str);
}

/* Without this check, <save>off</save> would enable the feature. */
static bool check_no_text(xmlNode *element, GError **error)
{
    g_autofree char *content = virt_xml_get_text(element, ".");
    g_autofree char *text = normalize_text(content);

    return !*text ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "stray text '%s': settings are attributes", text);
}

static bool parse_feature(GKeyFile *parsed, VirtFeature id, xmlNode *element,
                          GError **error)
{
    xmlNode *child = xmlFirstElementChild(element);

    if (virt_settings_find_child(element->parent, virt_feature_names[id]) !=
        element) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "the element is given twice");
    }
    if (child) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "stray element <%s>: settings are attributes",
                           child->name);
    }
    g_key_file_set_value(parsed, VIRT_SETTINGS_GROUP, virt_feature_names[id],
                         "on");
    for (xmlAttr *attribute = element->properties; attribute;
         attribute = attribute->next) {
        if (!parse_attribute(parsed, id, attribute, error)) {
            return false;
        }
    }
    return check_no_text(element, error);
}

static bool parse_child(GKeyFile *parsed, xmlNode *child, GError **error)
{
    for (VirtFeature id = 0; id < VIRT_FEATURE_COUNT; id++) {
        if (name_equals(child->name, virt_feature_names[id])) {
            return parse_feature(parsed, id, child, error);
        }
    }
    return name_equals(child->name, VIRT_UNDO) ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "unknown element; expected save, mig or vic");
}

static bool check_root(xmlNode *settings, GError **error)
{
    g_autofree char *uri = normalize_text((const char *)settings->ns->href);

    if (!g_str_equal(uri, VIRT_NAMESPACE)) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "the namespace is '%s', and must be '%s'",
                           settings->ns->href, VIRT_NAMESPACE);
    }
    if (!name_equals(settings->name, "settings")) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "the outer element must be <settings>, not <%s>",
                           settings->name);
    }
    if (settings->properties) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "unknown attribute '%s'; save, mig and vic are "
                           "elements",
                           settings->properties->name);
    }
    for (xmlNode *node = settings; (node = xmlNextElementSibling(node));) {
        if (is_halite_element(node)) {
            return halite_fail(error, HALITE_ERROR_SYSTEM,
                               "<%s> must be inside <settings>", node->name);
        }
    }
    return true;
}

/* The range of the level depends on the codec, which is another attribute. */
static bool check_codec_level(GKeyFile *parsed, GError **error)
{
    const HaliteParamSpec *codec_spec = halite_param_get("halite-codec");
    g_autofree char *codec_name =
        g_key_file_get_value(parsed, MIGRATION_TYPE, codec_spec->name, nullptr);

    if (!g_key_file_has_key(parsed, MIGRATION_TYPE, "halite-level", nullptr)) {
        return true;
    }
    return halite_param_check_codec_level(
        codec_name ? halite_param_parse_enum(codec_spec, codec_name, nullptr)
                   : codec_spec->default_value,
        g_key_file_get_int64(parsed, MIGRATION_TYPE, "halite-level", nullptr),
        error);
}

/* Return the invalid element with @error set, or NULL on success. */
static xmlNode *parse_settings(GKeyFile *parsed, xmlNode *settings,
                               GError **error)
{
    if (!check_root(settings, error)) {
        return settings;
    }
    VIRT_FOREACH_ELEMENT(child, settings) {
        if (!parse_child(parsed, child, error) ||
            !check_codec_level(parsed, error)) {
            return child;
        }
    }
    return check_no_text(settings, error) ? nullptr : settings;
}

/* Return the settings file for QEMU, with every feature disabled. */
static GKeyFile *create_key_file(void)
{
    GKeyFile *parsed = g_key_file_new();

    g_key_file_set_integer(parsed, VIRT_SETTINGS_GROUP, "version",
                           VIRT_SETTINGS_VERSION);
    for (VirtFeature id = 0; id < VIRT_FEATURE_COUNT; id++) {
        g_key_file_set_value(parsed, VIRT_SETTINGS_GROUP,
                             virt_feature_names[id], "off");
    }
    return parsed;
}

GKeyFile *virt_settings_new_from_error(const GError *error)
{
    GKeyFile *parsed = create_key_file();

    g_key_file_set_string(parsed, VIRT_SETTINGS_GROUP, VIRT_SETTINGS_ERROR_KEY,
                          error->message);
    /* The invalid settings may have included lazy='off'. */
    g_key_file_set_value(parsed, MIGRATION_TYPE, "halite-lazy", "off");
    return parsed;
}

GKeyFile *virt_settings_parse(xmlNode *settings, GError **error)
{
    g_autoptr(GKeyFile) parsed = create_key_file();
    g_autoptr(GError) cause = nullptr;
    xmlNode *invalid_element = parse_settings(parsed, settings, &cause);

    if (invalid_element) {
        (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                          "in the domain's <metadata>, <%s>: %s",
                          invalid_element->name, cause->message);
        return nullptr;
    }
    for (VirtFeature id = 0; id < VIRT_FEATURE_COUNT; id++) {
        if (features[id].enable_parameter &&
            virt_settings_has_feature(parsed, id)) {
            g_key_file_set_value(parsed, features[id].qom_type,
                                 features[id].enable_parameter, "on");
        }
    }
    return g_steal_pointer(&parsed);
}

bool virt_settings_has_feature(GKeyFile *parsed, VirtFeature feature)
{
    g_autofree char *value = g_key_file_get_value(
        parsed, VIRT_SETTINGS_GROUP, virt_feature_names[feature], nullptr);

    return g_str_equal(value, "on");
}
