/*
 * halite convert: write an image as a stock QEMU migration stream
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/image.h"
#include "cli/output-file.h"
#include "cli/progress.h"
#include "util/bitmap.h"
#include "image/scan.h"
#include "util/thread.h"
#include "virt/edit.h"

/* See QEMU's docs/devel/migration/main.rst and migration/ram.h. */
constexpr uint32_t SECTION_START = 0x01;
constexpr uint32_t SECTION_FOOTER = 0x7e;
constexpr uint32_t RAM_VERSION = 4;
constexpr uint32_t RAM_FLAG_ZERO = 0x02;
constexpr uint32_t RAM_FLAG_MEM_SIZE = 0x04;
constexpr uint32_t RAM_FLAG_PAGE = 0x08;
constexpr uint32_t RAM_FLAG_EOS = 0x10;
constexpr uint32_t RAM_FLAG_CONTINUE = 0x20;

/* Must differ from all other section IDs, which QEMU assigns from 0 upwards. */
constexpr uint32_t RAM_SECTION_ID = 0x7fffffff;

typedef struct MigrationStream {
    CliOutputFile *out;
    const GuestmemRamMap *ram_map;
    const HaliteIndex *index;
    pthread_mutex_t lock; /* serializes the scan threads */
    const GuestmemRegion *last_region;
} MigrationStream;

/* write_page() reports any write error. */
static void write_bytes(MigrationStream *stream, const void *data, size_t size)
{
    cli_output_file_write(stream->out, data, size);
}

static void write_be(MigrationStream *stream, uint64_t number, size_t size)
{
    number = GUINT64_TO_BE(number);
    write_bytes(stream, (const uint8_t *)(&number + 1) - size, size);
}

static void write_name(MigrationStream *stream, const char *name)
{
    write_be(stream, strlen(name), 1);
    write_bytes(stream, name, strlen(name));
}

/* @content is NULL for a zero page. */
static bool write_page(MigrationStream *stream, uint32_t page,
                       const uint8_t *content, GError **error)
{
    const GuestmemRegion *region =
        guestmem_ram_map_find_by_page(stream->ram_map, page);

    write_be(stream,
             (page - region->first_page) * GUESTMEM_PAGE_SIZE |
                 (content ? RAM_FLAG_PAGE : RAM_FLAG_ZERO) |
                 (region == stream->last_region ? RAM_FLAG_CONTINUE : 0),
             8);
    if (region != stream->last_region) {
        write_name(stream, region->name);
        stream->last_region = region;
    }
    write_bytes(stream, content ?: guestmem_zero_page,
                content ? GUESTMEM_PAGE_SIZE : 1);
    return cli_output_file_check(stream->out, error);
}

/* Write a stored page and its duplicates.  Called in the scan threads. */
static bool write_slot(void *opaque, uint32_t slot, uint32_t page,
                       const uint8_t *content, GError **error)
{
    MigrationStream *stream = opaque;
    const HaliteIndex *index = stream->index;
    uint32_t i = halite_index_find_duplicate(index, slot);
    HALITE_LOCK_GUARD(&stream->lock);

    for (; i < index->duplicates->len &&
           halite_index_get_duplicate(index, i)->slot == slot;
         i++) {
        if (!write_page(stream, halite_index_get_duplicate(index, i)->page,
                        content, error)) {
            return false;
        }
    }
    return write_page(stream, page, content, error);
}

static void write_section_header(MigrationStream *stream)
{
    write_be(stream, SECTION_START, 1);
    write_be(stream, RAM_SECTION_ID, 4);
    write_name(stream, "ram");
    write_be(stream, 0, 4);
    write_be(stream, RAM_VERSION, 4);
    write_be(stream,
             guestmem_ram_map_count_pages(stream->ram_map) *
                     GUESTMEM_PAGE_SIZE |
                 RAM_FLAG_MEM_SIZE,
             8);
    GUESTMEM_FOREACH_REGION(region, stream->ram_map) {
        write_name(stream, region->name);
        write_be(stream, region->host.size, 8);
    }
}

/* The destination's RAM is not all zeros: it has loaded its own ROMs. */
static bool write_zero_pages(MigrationStream *stream, GError **error)
{
    GUESTMEM_FOREACH_REGION(region, stream->ram_map) {
        for (uint32_t i = 0; i < region->page_count; i++) {
            if (!halite_bitmap_test(stream->index->present_pages,
                                    region->first_page + i) &&
                !write_page(stream, region->first_page + i, nullptr, error)) {
                return false;
            }
        }
    }
    return true;
}

static bool write_late_page(void *stream, uint32_t page, const uint8_t *content,
                            GError **error)
{
    return write_page(stream, page, content, error);
}

static void write_part(MigrationStream *stream, const HalitePart *part)
{
    g_autoptr(HalitePartReader) reader = halite_part_reader_new(part);
    const uint8_t *data;
    size_t size;

    while ((data = halite_part_read_chunk(reader, &size))) {
        write_bytes(stream, data, size);
    }
}

static bool write_ram_section(MigrationStream *stream, HaliteReader *reader,
                              HaliteProgress *progress, GError **error)
{
    g_autoptr(HaliteIndex) scanned_index = nullptr;

    write_section_header(stream);
    scanned_index =
        halite_scan_blocking(reader, write_slot, stream, progress, error);
    if (!scanned_index || !write_zero_pages(stream, error)) {
        return false;
    }
    if (!halite_machine_state_foreach_late_page(
            &reader->machine, write_late_page, stream, error)) {
        return false;
    }
    write_be(stream, RAM_FLAG_EOS, 8);
    write_be(stream, SECTION_FOOTER, 1);
    write_be(stream, RAM_SECTION_ID, 4);
    return true;
}

static bool write_stream(CliImage *image, CliOutputFile *out,
                         HaliteProgress *progress, GError **error)
{
    const HaliteMachineState *machine = &image->reader->machine;
    MigrationStream stream = { out, machine->ram_map, image->index,
                               PTHREAD_MUTEX_INITIALIZER };

    write_part(&stream, machine->setup);
    if (!write_ram_section(&stream, image->reader, progress, error)) {
        return false;
    }
    write_part(&stream, machine->devices);
    return true;
}

/* Preserves the holes of a sparse save file if the output is a regular file. */
static bool copy_stock_data(FILE *input_file, CliOutputFile *out,
                            HaliteProgress *progress, GError **error)
{
    uint8_t page[GUESTMEM_PAGE_SIZE];
    size_t size;

    while (!out->write_errno &&
           (size = fread(page, 1,
                         GUESTMEM_PAGE_SIZE -
                             ftello(input_file) % GUESTMEM_PAGE_SIZE,
                         input_file))) {
        if (!out->temporary_name ||
            memcmp(page, guestmem_zero_page, size) != 0) {
            cli_output_file_write(out, page, size);
        } else if (fseeko(out->file, size, SEEK_CUR)) {
            return halite_fail_errno(error, "cannot write the output");
        }
        progress->image_bytes += size;
    }
    if (ferror(input_file)) {
        return halite_fail_errno(error, "cannot read the image");
    }
    return cli_output_file_check(out, error) &&
           (!out->temporary_name ||
            !ftruncate(fileno(out->file), ftello(input_file)) ||
            halite_fail_errno(error, "cannot write the output"));
}

bool cli_run_convert(const CliOptions *options, GError **error)
{
    g_auto(CliImage) image = { .accept_stock = true };
    g_auto(CliOutputFile) out = { 0 };
    g_auto(CliProgress) progress = { 0 };

    if (!cli_output_file_open(&out, &image, options, error)) {
        return false;
    }
    if (image.save_file) {
        virt_edit_convert_to_stock(
            xmlDocGetRootElement(image.save_file->domain));
        if (image.reader) {
            image.save_file->header.format = HALITE_LIBVIRT_FORMAT_RAW;
        }
        if (!virt_save_file_write(image.save_file, out.file, error)) {
            return false;
        }
    }
    cli_progress_start(&progress, options, &image);
    return (image.reader ? write_stream(&image, &out, &progress.counters, error)
                         : copy_stock_data(image.file, &out, &progress.counters,
                                           error)) &&
           cli_output_file_commit(&out, error);
}
