/*
 * Serialize the RAM map as the layout part of an image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/layout.h"

#include <string.h>

/*
 * The first entry has the creation time and machine type, the rest a region's
 * size and name.
 */
typedef struct __attribute__((packed)) LayoutEntry {
    uint64_t number;
    uint8_t name_length;
    char name[];
} LayoutEntry;

static void append_entry(GString *part, uint64_t number, const char *name)
{
    LayoutEntry entry = { number, strlen(name) };

    g_string_append_len(part, (const char *)&entry, sizeof(entry));
    g_string_append(part, name);
}

GString *halite_layout_encode(const GuestmemRamMap *ram_map)
{
    GString *part = g_string_new(nullptr);

    append_entry(part, ram_map->creation_time, ram_map->machine_type);
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        append_entry(part, region->host.size, region->name);
    }
    return part;
}

/*
 * Names appear in messages, so they must be UTF-8 without control characters.
 */
static bool is_valid_name(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (g_ascii_iscntrl(name[i])) {
            return false;
        }
    }
    return g_utf8_validate_len(name, length, nullptr);
}

GuestmemRamMap *halite_layout_decode(const GString *part, GError **error)
{
    g_autoptr(GuestmemRamMap) ram_map = nullptr;
    size_t offset = 0;

    do {
        const LayoutEntry *entry = (const LayoutEntry *)(part->str + offset);
        g_autofree char *name = nullptr;
        size_t entry_offset = offset;

        offset += sizeof(*entry);
        if (offset > part->len || (offset += entry->name_length) > part->len ||
            !is_valid_name(entry->name, entry->name_length)) {
            (void)halite_fail_damaged(
                error,
                "malformed list of RAM blocks: the entry at byte %zu of %zu is "
                "truncated or has an invalid name",
                entry_offset, part->len);
            return nullptr;
        }
        name = g_strndup(entry->name, entry->name_length);
        if (!ram_map) {
            ram_map = guestmem_ram_map_new(name, entry->number);
        } else if (!guestmem_ram_map_add_region(ram_map, name, entry->number,
                                                error)) {
            return nullptr;
        }
    } while (offset < part->len);
    return g_steal_pointer(&ram_map);
}
