/*
 * Describe an image as a JSON report
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/image-report.h"

#include <inttypes.h>

#include "cli/print.h"

static JsonArray *describe_regions(const GuestmemRamMap *ram_map)
{
    JsonArray *array = json_array_new();

    GUESTMEM_FOREACH_REGION(region, ram_map) {
        JsonObject *object = json_object_new();

        json_object_set_string_member(object, "name", region->name);
        json_object_set_int_member(object, "size", region->host.size);
        json_array_add_object_element(array, object);
    }
    return array;
}

static JsonObject *describe_pages(const HaliteMachineState *machine,
                                  const HaliteIndex *index)
{
    JsonObject *object = json_object_new();

    json_object_set_int_member(object, "stored", index->slots->len);
    json_object_set_int_member(object, "duplicate", index->duplicates->len);
    json_object_set_int_member(object, "free", index->free_page_count);
    json_object_set_int_member(object, "zero",
                               guestmem_ram_map_count_pages(machine->ram_map) -
                                   index->slots->len - index->duplicates->len -
                                   index->free_page_count);
    json_object_set_int_member(object, "late",
                               halite_part_get_size(machine->late_pages) /
                                   sizeof(HaliteLatePage));
    return object;
}

static JsonArray *describe_tiers(const HaliteIndex *index)
{
    struct {
        uint64_t blocks, pages, size;
    } totals[HALITE_TIER_COUNT] = { 0 };
    JsonArray *array = json_array_new();

    for (uint32_t block_index = 0; block_index < index->blocks->len;
         block_index++) {
        const HaliteIndexBlock *block =
            halite_index_get_block(index, block_index);

        totals[block->tier].blocks++;
        totals[block->tier].pages += block->page_count;
        totals[block->tier].size += block->record_size;
    }
    for (int tier = 0; tier < HALITE_TIER_COUNT; tier++) {
        if (totals[tier].blocks) {
            JsonObject *object = json_object_new();

            json_object_set_string_member(object, "name",
                                          halite_tier_get_name(tier));
            json_object_set_int_member(object, "blocks", totals[tier].blocks);
            json_object_set_int_member(object, "pages", totals[tier].pages);
            json_object_set_int_member(object, "size", totals[tier].size);
            json_array_add_object_element(array, object);
        }
    }
    return array;
}

static JsonObject *describe_save_file(const VirtSaveFile *save)
{
    g_autofree char *name =
        virt_xml_get_text(xmlDocGetRootElement(save->domain), "name");
    JsonObject *object = json_object_new();

    json_object_set_string_member(object, "domain", name ?: "");
    json_object_set_string_member(object, "format",
                                  virt_save_file_get_format_name(save));
    json_object_set_boolean_member(object, "running", save->header.was_running);
    json_object_set_int_member(
        object, "offset", halite_libvirt_header_get_data_offset(&save->header));
    return object;
}

JsonObject *cli_describe_image(const CliImage *image, const HaliteIndex *index)
{
    const HaliteReader *reader = image->reader;
    const HaliteMachineState *machine = &reader->machine;
    const GuestmemRamMap *ram_map = machine->ram_map;
    g_autoptr(GDateTime) time =
        g_date_time_new_from_unix_utc(ram_map->creation_time);
    g_autofree char *created =
        time ? g_date_time_format_iso8601(time) : nullptr;
    JsonObject *object = json_object_new();

    if (image->save_file) {
        json_object_set_object_member(object, "libvirt",
                                      describe_save_file(image->save_file));
    }
    json_object_set_int_member(object, "version", reader->header.version);
    json_object_set_string_member(object, "machine", ram_map->machine_type);
    json_object_set_string_member(object, "created", created ?: "unknown");
    json_object_set_string_member(object, "codec",
                                  halite_codec_get_name(reader->header.codec));
    json_object_set_int_member(object, "image-size", reader->size);
    json_object_set_int_member(object, "ram-size",
                               guestmem_ram_map_count_pages(ram_map) *
                                   GUESTMEM_PAGE_SIZE);
    json_object_set_int_member(object, "device-state-size",
                               halite_part_get_size(machine->setup) +
                                   halite_part_get_size(machine->devices));
    json_object_set_int_member(object, "locality-blocks", index->blocks->len);
    json_object_set_object_member(object, "pages",
                                  describe_pages(machine, index));
    json_object_set_array_member(object, "tiers", describe_tiers(index));
    json_object_set_array_member(object, "regions", describe_regions(ram_map));
    return object;
}
