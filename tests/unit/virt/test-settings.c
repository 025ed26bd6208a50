/*
 * Tests of the settings in a domain's metadata, and of enabling and disabling
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "virt/edit.h"
#include "virt/paths.h"

#define SETTINGS_START_TAG "<h:settings xmlns:h='" VIRT_NAMESPACE "'>"
#define SETTINGS(content) SETTINGS_START_TAG content "</h:settings>"

/* Return the key file's text or the error; "" if the domain has no settings. */
static char *parse_metadata(const char *metadata)
{
    g_autofree char *xml = g_strconcat("<domain><metadata>", metadata,
                                       "</metadata></domain>", nullptr);
    g_autoptr(xmlDoc) doc = virt_xml_parse(xml, nullptr);
    g_autoptr(GKeyFile) parsed = nullptr;
    g_autoptr(GError) error = nullptr;
    xmlNode *settings;

    assert_non_null(doc);
    settings = virt_settings_find(xmlDocGetRootElement(doc));
    if (!settings) {
        return g_strdup("");
    }
    parsed = virt_settings_parse(settings, &error);
    return parsed ? g_key_file_to_data(parsed, nullptr, nullptr)
                  : g_strconcat("error: ", error->message, nullptr);
}

static void test_equivalent_spellings(void **state)
{
    static const char *const spellings[] = {
        SETTINGS("<h:save codec='lz4' lazy='off' level='10' "
                 "buffer-size='67108864'/>"),
        SETTINGS(
            "<save codec='\ufefflz4' lazy='off\u200b' level='10&#13;&#10;' "
            "buffer-size='64m'/>"),
        SETTINGS("<save codec='lz4' lazy='no' level='010' buffer-size='64M'/>"),
        SETTINGS("\r\n<!-- ours --><H:Save xmlns:H='other' CODEC=' LZ4 ' "
                 "Lazy='False' "
                 "level='\u00a0\uff11\uff10' buffer-size='64 MiB' "
                 "enabled='Yes'>\t</H:Save>"),
        "<a:b xmlns:a='theirs'/><Settings xmlns=' URN:Halite:domain:1'>"
        "<save codec='lz4' lazy='0' level='10' buffer-size='65536kib'/>"
        "<mig enabled='off'/></Settings>",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++) {
        g_autofree char *text = parse_metadata(spellings[i]);

        assert_string_equal(text, "[halite]\nversion=1\nsave=on\nmig=off\n"
                                  "vic=off\n\n[migration]\nhalite-codec=lz4\n"
                                  "halite-lazy=off\nhalite-level=10\n"
                                  "halite-buffer-size=67108864\n");
    }
}

static void test_errors_name_the_invalid_setting(void **state)
{
    static const char *const cases[][2] = {
        { SETTINGS("<safe/>"), "<safe>: unknown element" },
        { SETTINGS("<save/><Save/>"), "given twice" },
        { SETTINGS("<save level='1' LEVEL='2'/>"), "'LEVEL' is given twice" },
        { SETTINGS("<save>off</save>"), "stray text 'off'" },
        { SETTINGS("save"), "stray text 'save'" },
        { SETTINGS("<save><level/></save>"), "stray element <level>" },
        { SETTINGS("<save retry_time='1'/>"),
          "unknown attribute 'retry_time'" },
        { SETTINGS("<save codec='xz'/>"), "codec='xz' must be zstd|lz4|zlib" },
        { SETTINGS("<save codec='lz4&#10;[x]'/>"), "must be zstd" },
        { SETTINGS("<save level='10' codec='zlib'/>"), "level" },
        { SETTINGS("<save level='0'/>"), "level" },
        { SETTINGS("<save level='4294967297'/>"), "level" },
        { SETTINGS("<save lazy=''/>"), "lazy='' must be on|off" },
        { SETTINGS("<save buffer-size='64MB'/>"), "KiB, MiB or GiB" },
        { SETTINGS("<save buffer-size='17179869184G'/>"), "KiB, MiB or GiB" },
        { SETTINGS("<save buffer-size='64'/>"), "at least 16 MiB" },
        { SETTINGS("<save record-time='60000'/>"), "at most 30000" },
        { SETTINGS("<save retry-time='4294967296'/>"), "at most 4294967295" },
        { SETTINGS("<mig history-size='256'/>"),
          "least 16 MiB and at most 64 GiB" },
        { SETTINGS("<mig level='9'/>"),
          "level='9' must be at least 0 and at most 7" },
        { SETTINGS("<vic deadline-us='0'/>"), "must be at least 1 " },
        { SETTINGS("<mig without='free'/>"), "unknown attribute 'without'" },
        { SETTINGS("<mig auto='on'/>"), "unknown attribute 'auto'" },
        { SETTINGS("<mig references='images'/>"), "an absolute path" },
        { SETTINGS("<mig references='/a&#10;[x]'/>"), "on one line" },
        { SETTINGS("<vic iops-threshold='2,000'/>"),
          "'2,000' must be a whole" },
        { SETTINGS("<vic deadline-us='-1'/>"), "'-1' must be a whole" },
        { SETTINGS("<vic enabled='maybe'/>"), "enabled='maybe'" },
        { "<halite:settings xmlns:halite='halite'/>", "must be 'urn:halite" },
        { "<settings xmlns='urn:halite:domain:2'/>", "must be 'urn:halite" },
        { "<save xmlns='" VIRT_NAMESPACE "'/>", "must be <settings>" },
        { "<settings xmlns='" VIRT_NAMESPACE "' save='on'/>", "are elements" },
        { SETTINGS("") "<halite:mig xmlns:halite='x'/>",
          "<mig> must be inside" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = parse_metadata(cases[i][0]);

        if (!g_str_has_prefix(text, "error: ") || !strstr(text, cases[i][1])) {
            fail_msg("%s gives %s", cases[i][0], text);
        }
    }
}

static void test_foreign_metadata_is_ignored(void **state)
{
    g_autofree char *text =
        parse_metadata("<a:halite xmlns:a='urn:a'><save/></a:halite>");

    assert_string_equal(text, "");
}

/* For each order of features, and any path of the original emulator */
static void test_disable_undoes_enable(void **state)
{
    static const char *const domains[] = {
        "<domain><features/><devices/></domain>\n",
        ("<domain><features><vmcoreinfo state=\"off\"/></features><devices>"
         "<emulator>/opt/a&amp;b \"c\" "
         "&lt;d&gt;</emulator></devices></domain>\n"),
        ("<domain><metadata><a:b xmlns:a=\"urn:a\"/></metadata><features>"
         "<vmcoreinfo state=\"on\"/></features><devices/></domain>\n"),
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(domains) * VIRT_ALL_FEATURES; i++) {
        const char *original_xml = domains[i / VIRT_ALL_FEATURES];
        unsigned first_features = i % VIRT_ALL_FEATURES + 1;
        g_autoptr(GPtrArray) changes = g_ptr_array_new_with_free_func(g_free);
        g_autoptr(xmlDoc) doc = virt_xml_parse(original_xml, nullptr);
        xmlNode *domain = xmlDocGetRootElement(doc);
        g_autofree char *final_xml = nullptr;

        virt_edit_enable(domain, first_features, "/old/" VIRT_EMULATOR,
                         changes);
        virt_edit_enable(domain, VIRT_ALL_FEATURES, "/" VIRT_EMULATOR, changes);
        assert_non_null(virt_xml_find(domain, "*/vmcoreinfo[@state='on']"));
        virt_edit_disable(domain, VIRT_ALL_FEATURES & ~first_features, changes);
        assert_true(virt_emulator_is_halite(domain));
        virt_edit_disable(domain, first_features, changes);
        final_xml = virt_xml_format(doc);
        assert_string_equal(final_xml, original_xml);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_equivalent_spellings),
        cmocka_unit_test(test_errors_name_the_invalid_setting),
        cmocka_unit_test(test_foreign_metadata_is_ignored),
        cmocka_unit_test(test_disable_undoes_enable),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
