/*
 * Parse a Linux guest's VMCOREINFO ELF note
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/vmcoreinfo.h"

#include <inttypes.h>

#include "util/error.h"

#define NOTE_NAME "VMCOREINFO"
static constexpr size_t NOTE_MAX_SIZE = 65536;
static constexpr int64_t MAX_OFFSET = 1 << 20;

typedef struct NoteHeader {
    uint32_t name_size, text_size, type;
    char name[12];
} NoteHeader;

typedef struct NoteField {
    const char *key;
    size_t offset;
    int64_t min, max;
    bool optional;
} NoteField;

#define INFO_OFFSET(member) offsetof(GuestmemVmcoreinfo, member)
#define ANY_VALUE INT64_MIN, INT64_MAX
#define WITHIN_STRUCT_PAGE 0, GUESTMEM_MAX_STRUCT_PAGE_SIZE - 8

static const NoteField note_fields[] = {
    { "SYMBOL(init_uts_ns)", INFO_OFFSET(init_uts_ns), ANY_VALUE },
    { "OFFSET(uts_namespace.name)", INFO_OFFSET(uts_name_offset), 0,
      MAX_OFFSET },
    { "SYMBOL(init_top_pgt)", INFO_OFFSET(init_top_pgt), ANY_VALUE },
    { "NUMBER(phys_base)", INFO_OFFSET(phys_base), ANY_VALUE },
    { "NUMBER(pgtable_l5_enabled)", INFO_OFFSET(pgtable_l5_enabled), 0, 1 },
    { "NUMBER(sme_mask)", INFO_OFFSET(sme_mask), ANY_VALUE },
    { "SYMBOL(mem_section)", INFO_OFFSET(mem_section), ANY_VALUE },
    { "LENGTH(mem_section)", INFO_OFFSET(section_root_count), 1, INT32_MAX },
    { "NUMBER(SECTION_SIZE_BITS)", INFO_OFFSET(section_bits), 22, 32 },
    { "SIZE(mem_section)", INFO_OFFSET(section_size), 8, GUESTMEM_PAGE_SIZE },
    { "OFFSET(mem_section.section_mem_map)",
      INFO_OFFSET(section_mem_map_offset), 0, MAX_OFFSET },
    { "SIZE(page)", INFO_OFFSET(struct_page_size), 56,
      GUESTMEM_MAX_STRUCT_PAGE_SIZE },
    { "OFFSET(page.flags)", INFO_OFFSET(page_flags_offset),
      WITHIN_STRUCT_PAGE },
    { "OFFSET(page._refcount)", INFO_OFFSET(page_refcount_offset),
      WITHIN_STRUCT_PAGE },
    { "OFFSET(page._mapcount)", INFO_OFFSET(page_mapcount_offset),
      WITHIN_STRUCT_PAGE },
    { "OFFSET(page.mapping)", INFO_OFFSET(page_mapping_offset),
      WITHIN_STRUCT_PAGE },
    { "OFFSET(page.lru)", INFO_OFFSET(page_lru_offset), WITHIN_STRUCT_PAGE },
    { "OFFSET(page.private)", INFO_OFFSET(page_private_offset),
      WITHIN_STRUCT_PAGE },
    { "OFFSET(page.compound_head)", INFO_OFFSET(page_compound_head_offset),
      WITHIN_STRUCT_PAGE, true },
    { "NUMBER(PAGE_BUDDY_MAPCOUNT_VALUE)", INFO_OFFSET(buddy_type), INT32_MIN,
      UINT32_MAX },
    { "NUMBER(PAGE_SLAB_MAPCOUNT_VALUE)", INFO_OFFSET(slab_type), ANY_VALUE,
      true },
    { "NUMBER(PAGE_OFFLINE_MAPCOUNT_VALUE)", INFO_OFFSET(offline_type),
      ANY_VALUE, true },
    { "NUMBER(PG_slab)", INFO_OFFSET(slab_bit), 1, 63, true },
    { "NUMBER(PG_lru)", INFO_OFFSET(lru_bit), 0, 63, true },
    { "NUMBER(PG_swapbacked)", INFO_OFFSET(swapbacked_bit), 1, 63, true },
    { "NUMBER(PG_head_mask)", INFO_OFFSET(head_mask), ANY_VALUE, true },
    { "SYMBOL(node_data)", INFO_OFFSET(node_data), ANY_VALUE, true },
    { "LENGTH(node_data)", INFO_OFFSET(node_count), 1, 1024, true },
    { "SYMBOL(contig_page_data)", INFO_OFFSET(contig_page_data), ANY_VALUE,
      true },
    { "OFFSET(pglist_data.node_zones)", INFO_OFFSET(node_zones_offset), 0,
      MAX_OFFSET },
    { "OFFSET(pglist_data.nr_zones)", INFO_OFFSET(node_nr_zones_offset), 0,
      MAX_OFFSET },
    { "SIZE(zone)", INFO_OFFSET(zone_size), 16, MAX_OFFSET },
    { "OFFSET(zone.free_area)", INFO_OFFSET(zone_free_area_offset), 0,
      MAX_OFFSET },
    { "LENGTH(zone.free_area)", INFO_OFFSET(order_count), 1, 16 },
    { "SIZE(free_area)", INFO_OFFSET(free_area_size), 16, MAX_OFFSET },
    { "OFFSET(free_area.free_list)", INFO_OFFSET(free_list_offset), 0,
      MAX_OFFSET },
    { "LENGTH(free_area.free_list)", INFO_OFFSET(migrate_type_count), 1, 8 },
};

static bool read_physical(const GuestmemView *view, uint64_t address,
                          void *buffer, size_t size, GError **error)
{
    for (size_t copied_size = 0, copy_size; copied_size < size;
         copied_size += copy_size) {
        size_t offset = (address + copied_size) % GUESTMEM_PAGE_SIZE;
        const char *page = view->get_page(
            view->opaque, (address + copied_size) >> GUESTMEM_PAGE_BITS);

        if (!page) {
            return halite_fail_unsupported(
                error,
                "the vmcoreinfo note is outside RAM at address 0x%" PRIx64,
                address + copied_size);
        }
        copy_size = MIN(size - copied_size, GUESTMEM_PAGE_SIZE - offset);
        memcpy((char *)buffer + copied_size, page + offset, copy_size);
    }
    return true;
}

static bool read_note_text(const GuestmemView *view, GString *text,
                           GError **error)
{
    NoteHeader header;
    size_t size;

    if (!view->note_size) {
        return halite_fail_unsupported(error,
                                       "the guest has published no vmcoreinfo");
    }
    if (!read_physical(view, view->note_address, &header, sizeof(header),
                       error)) {
        return false;
    }
    size = GUINT32_FROM_LE(header.text_size);
    if (GUINT32_FROM_LE(header.name_size) != sizeof(NOTE_NAME) || header.type ||
        memcmp(header.name, NOTE_NAME, sizeof(NOTE_NAME)) != 0) {
        return halite_fail_unsupported(error,
                                       "the vmcoreinfo note at 0x%" PRIx64
                                       " has a bad header: expected an ELF "
                                       "note of type 0 named " NOTE_NAME,
                                       view->note_address);
    }
    if (size > NOTE_MAX_SIZE || sizeof(header) + size > view->note_size) {
        return halite_fail_unsupported(
            error,
            "the vmcoreinfo note has a bad header: note size %zu, expected at "
            "most %zu",
            sizeof(header) + size,
            MIN(sizeof(header) + NOTE_MAX_SIZE, view->note_size));
    }
    g_string_set_size(text, size);
    return read_physical(view, view->note_address + sizeof(header), text->str,
                         size, error);
}

static const char *find_value(char **lines, const char *key)
{
    size_t key_length = strlen(key);

    for (; *lines; lines++) {
        if (g_str_has_prefix(*lines, key) && (*lines)[key_length] == '=') {
            return *lines + key_length + 1;
        }
    }
    return nullptr;
}

static bool field_is_address(const NoteField *field)
{
    return g_str_has_prefix(field->key, "SYMBOL");
}

static bool fail_invalid_field(const NoteField *field, const char *text,
                               GError **error)
{
    /* The guest controls @text, and the message reaches QMP and logs. */
    g_autofree char *escaped = g_strescape(text, nullptr);

    if (field_is_address(field)) {
        return halite_fail_unsupported(
            error,
            "vmcoreinfo has a bad %s: '%.32s', expected a hexadecimal address",
            field->key, escaped);
    }
    return halite_fail_unsupported(
        error,
        "vmcoreinfo has a bad %s: '%.32s', expected %" PRId64 " to %" PRId64,
        field->key, escaped, field->min, field->max);
}

static bool parse_field(char **lines, const NoteField *field,
                        GuestmemVmcoreinfo *info, GError **error)
{
    const char *text = find_value(lines, field->key);
    void *value = (char *)info + field->offset;

    if (!text) {
        return field->optional || halite_fail_unsupported(
                                      error, "vmcoreinfo lacks %s", field->key);
    }
    if (field_is_address(field)
            ? g_ascii_string_to_unsigned(text, 16, 0, UINT64_MAX, value,
                                         nullptr)
            : g_ascii_string_to_signed(text, 10, field->min, field->max, value,
                                       nullptr)) {
        return true;
    }
    return fail_invalid_field(field, text, error);
}

bool guestmem_vmcoreinfo_read(const GuestmemView *view,
                              GuestmemVmcoreinfo *info, GError **error)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    g_auto(GStrv) lines = nullptr;
    const char *release;

    if (!read_note_text(view, text, error)) {
        return false;
    }
    /* The kernel truncates the note at one page, possibly within a number. */
    if (!g_str_has_suffix(text->str, "\n")) {
        return halite_fail_unsupported(
            error,
            "the vmcoreinfo note is truncated: its %zu bytes of text do not "
            "end with a newline",
            strlen(text->str));
    }
    lines = g_strsplit(text->str, "\n", -1);
    if (find_value(lines, "CRASHTIME")) {
        return halite_fail_unsupported(
            error, "the guest's kernel has crashed (vmcoreinfo has CRASHTIME)");
    }
    release = find_value(lines, "OSRELEASE");
    if (!release || !*release) {
        return halite_fail_unsupported(error, "vmcoreinfo lacks OSRELEASE");
    }

    *info = (GuestmemVmcoreinfo){ 0 };
    g_strlcpy(info->release, release, sizeof(info->release));
    for (size_t i = 0; i < G_N_ELEMENTS(note_fields); i++) {
        if (!parse_field(lines, &note_fields[i], info, error)) {
            return false;
        }
    }
    /* Pages in use have a _mapcount of -1 or more. */
    if ((int32_t)info->buddy_type >= -1) {
        return halite_fail_unsupported(
            error,
            "vmcoreinfo has a bad buddy marker: %" PRId32
            ", expected less than -1",
            (int32_t)info->buddy_type);
    }
    return true;
}
