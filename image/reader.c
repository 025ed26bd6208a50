/*
 * The image reader: reads and validates records, sequentially or by index
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/reader.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "image/dictionary.h"
#include "image/layout.h"
#include "image/libvirt-header.h"
#include "image/trace-hooks.h"
#include "util/buffer.h"

bool halite_file_has_magic(int fd, uint64_t offset)
{
    char magic[HALITE_MAGIC_SIZE];

    return pread(fd, magic, sizeof(magic), offset) == sizeof(magic) &&
           !memcmp(magic, HALITE_MAGIC, sizeof(magic));
}

HaliteReader *halite_reader_new(HaliteSource *source, uint64_t offset)
{
    HaliteReader *reader = g_new(HaliteReader, 1);

    *reader = (HaliteReader){
        .source = halite_source_ref(source),
        .base = offset,
    };
    return reader;
}

void halite_reader_free(HaliteReader *reader)
{
    halite_machine_state_clear(&reader->machine);
    halite_source_unref(reader->source);
    g_free(reader);
}

bool halite_reader_annotate_error(const HaliteReader *reader, GError **error)
{
    const char *name = reader->source->name;
    GString *message;

    if (!error || (!name && !reader->base)) {
        return false;
    }
    message = g_string_new((*error)->message);
    g_string_append(message, " (image");
    if (name) {
        g_string_append_printf(message, " '%s'", name);
    }
    if (reader->base) {
        g_string_append_printf(message, " at file offset %" PRIu64,
                               reader->base);
    }
    g_string_append_c(message, ')');
    g_free((*error)->message);
    (*error)->message = g_string_free(message, false);
    return false;
}

/* Read at the current position and advance it.  Short only at the end. */
static ssize_t read_next(HaliteReader *reader, void *data, size_t size,
                         GError **error)
{
    ssize_t read_size = halite_source_read(
        reader->source, data, size, reader->base + reader->offset, error);

    reader->offset += MAX(read_size, 0);
    return read_size;
}

static bool fail_truncated(const HaliteReader *reader, GError **error)
{
    return halite_fail(error, HALITE_ERROR_DAMAGED,
                       "the image is truncated: it ends at byte %" PRIu64,
                       reader->offset);
}

static bool read_exactly(HaliteReader *reader, void *data, size_t size,
                         GError **error)
{
    ssize_t read_size = read_next(reader, data, size, error);

    return read_size >= 0 &&
           (read_size == size || fail_truncated(reader, error));
}

static bool read_record(HaliteReader *reader, HaliteRecord *record,
                        GError **error)
{
    uint64_t offset = reader->offset;

    if (!read_exactly(reader, record, sizeof(*record), error)) {
        return false;
    }
    if (record->length < sizeof(*record) ||
        record->length > HALITE_RECORD_SIZE_MAX) {
        return halite_fail_damaged(error,
                                   "wrong length in the record at byte %" PRIu64
                                   ": %u, expected %zu to %d",
                                   offset, record->length, sizeof(*record),
                                   HALITE_RECORD_SIZE_MAX);
    }
    return read_exactly(reader, record->payload,
                        record->length - sizeof(*record), error) &&
           halite_record_check(record, record->length, &reader->header, offset,
                               error);
}

bool halite_reader_read_record(HaliteReader *reader, HaliteRecord *record,
                               GError **error)
{
    return read_record(reader, record, error) ||
           halite_reader_annotate_error(reader, error);
}

static bool check_block(const HaliteReader *reader, const HaliteIndex *index,
                        uint32_t block_index, const HaliteRecord *record,
                        HaliteBlock *block, GError **error)
{
    const HaliteIndexBlock *entry = halite_index_get_block(index, block_index);

    return halite_record_check(record, entry->record_size, &reader->header,
                               entry->offset, error) &&
           halite_block_decode(block, record, reader->machine.ram_map, error) &&
           halite_index_check_block(index, block_index, block, error);
}

/* On success, @block is the last of the blocks, decoded. */
static bool read_blocks(const HaliteReader *reader, const HaliteIndex *index,
                        uint32_t first_block, unsigned block_count,
                        HaliteRecord *const *records, HaliteBlock *block,
                        uint64_t *total_size, GError **error)
{
    uint64_t offset = halite_index_get_block(index, first_block)->offset;
    struct iovec iov[HALITE_READ_BATCH_MAX];

    g_assert(block_count <= HALITE_READ_BATCH_MAX);
    for (unsigned i = 0; i < block_count; i++) {
        iov[i].iov_base = records[i];
        iov[i].iov_len =
            halite_index_get_block(index, first_block + i)->record_size;
    }
    for (unsigned i = 0; i < block_count;) {
        ssize_t size =
            halite_source_readv(reader->source, &iov[i], block_count - i,
                                reader->base + offset, error);

        if (size < 0) {
            return false;
        }
        if (!size) {
            return halite_fail(error, HALITE_ERROR_DAMAGED,
                               "the image was truncated while in use: no data "
                               "at byte %" PRIu64 " of %" PRIu64,
                               offset, reader->size);
        }
        offset += size;
        *total_size += size;
        for (; i < block_count && size >= iov[i].iov_len; i++) {
            size -= iov[i].iov_len;
            if (!check_block(reader, index, first_block + i, records[i], block,
                             error)) {
                return false;
            }
        }
        if (i < block_count) {
            iov[i].iov_base = (uint8_t *)iov[i].iov_base + size;
            iov[i].iov_len -= size;
        }
    }
    return true;
}

bool halite_reader_read_block(const HaliteReader *reader,
                              const HaliteIndex *index, uint32_t block_index,
                              HaliteRecord *record, HaliteBlock *block,
                              GError **error)
{
    uint64_t read_size = 0;

    return read_blocks(reader, index, block_index, 1, &record, block,
                       &read_size, error) ||
           halite_reader_annotate_error(reader, error);
}

bool halite_reader_read_blocks(const HaliteReader *reader,
                               const HaliteIndex *index, uint32_t first_block,
                               unsigned block_count,
                               HaliteRecord *const *records,
                               uint64_t *read_size, GError **error)
{
    HaliteBlock block;

    return read_blocks(reader, index, first_block, block_count, records, &block,
                       read_size, error) ||
           halite_reader_annotate_error(reader, error);
}

/* @record holds the part's first record. */
static HalitePart *finish_part(HaliteReader *reader, HaliteRecord *record,
                               HaliteRecordType type, GError **error)
{
    g_autoptr(HalitePart) part =
        halite_machine_state_new_part(type, reader->machine.ram_map);

    do {
        if (record->type != type) {
            (void)halite_fail_damaged(
                error,
                "unexpected record at byte %" PRIu64 ": type %u, expected %u",
                reader->offset - record->length, record->type, type);
            break;
        }
        if (!halite_part_append_record(part, record, reader->header.codec,
                                       error)) {
            break;
        }
        if (record->detail) {
            return g_steal_pointer(&part);
        }
    } while (read_record(reader, record, error));
    return nullptr;
}

static HalitePart *read_part(HaliteReader *reader, HaliteRecordType type,
                             GError **error)
{
    g_autoptr(HaliteBuffer) record = halite_buffer_new(HALITE_RECORD_SIZE_MAX);

    return read_record(reader, record, error)
               ? finish_part(reader, record, type, error)
               : nullptr;
}

/* Only for part types with a small size limit: @data is not in the budget. */
static void decompress_part(void *data, const HalitePart *part)
{
    g_autoptr(HalitePartReader) part_reader = halite_part_reader_new(part);

    halite_part_read(part_reader, data, halite_part_get_size(part));
}

static GuestmemRamMap *read_layout(HaliteReader *reader, GError **error)
{
    g_autoptr(HalitePart) part = read_part(reader, HALITE_RECORD_LAYOUT, error);
    g_autoptr(GString) bytes = g_string_new(nullptr);

    if (!part) {
        return nullptr;
    }
    decompress_part(g_string_set_size(bytes, halite_part_get_size(part))->str,
                    part);
    return halite_layout_decode(bytes, error);
}

static HaliteDictionary *read_dictionary(HaliteReader *reader, GError **error)
{
    g_autoptr(HalitePart) part =
        read_part(reader, HALITE_RECORD_DICTIONARY, error);
    HaliteDictionary *dictionary;

    if (!part) {
        return nullptr;
    }
    dictionary = halite_dictionary_new(halite_part_get_size(part));
    dictionary->size = halite_part_get_size(part);
    decompress_part(dictionary->data, part);
    return dictionary;
}

/*
 * @reader->header holds the start of libvirt's header.  Move @reader->base to
 * QEMU's data, and read @reader->header from there.
 */
static bool skip_libvirt_header(HaliteReader *reader, GError **error)
{
    HaliteLibvirtHeader header = { 0 };
    size_t prefix_size = reader->offset;

    static_assert(sizeof(reader->header) <= sizeof(header));
    memcpy(&header, &reader->header, prefix_size);
    if (read_next(reader, (uint8_t *)&header + prefix_size,
                  sizeof(header) - prefix_size, error) < 0 ||
        !halite_libvirt_header_check(&header, reader->offset, error)) {
        return false;
    }
    reader->base += halite_libvirt_header_get_data_offset(&header);
    reader->offset = 0;
    reader->header = (HaliteHeader){ 0 };
    trace_halite_image_skip_libvirt_header(
        halite_libvirt_header_get_format_name(&header), reader->base);
    return read_next(reader, &reader->header, sizeof(reader->header), error) >=
               0 &&
           halite_libvirt_header_reject_stock(&header, reader->header.magic[0],
                                              error);
}

/* Locate the image and read up to a whole header, without validating it. */
static bool locate_header(HaliteReader *reader, GError **error)
{
    return read_next(reader, &reader->header, sizeof(reader->header), error) >=
               0 &&
           (!halite_libvirt_has_magic(&reader->header, reader->offset) ||
            skip_libvirt_header(reader, error));
}

bool halite_reader_probe(HaliteSource *source, uint64_t offset, GError **error)
{
    g_autoptr(HaliteReader) reader = halite_reader_new(source, offset);
    g_autoptr(GError) cause = nullptr;

    if (locate_header(reader, &cause)) {
        return !memcmp(reader->header.magic, HALITE_MAGIC, HALITE_MAGIC_SIZE);
    }
    if (cause->code == HALITE_ERROR_SYSTEM) {
        halite_reader_annotate_error(reader, &cause);
        g_propagate_error(error, g_steal_pointer(&cause));
    }
    return false;
}

static bool read_header(HaliteReader *reader, GError **error)
{
    if (!locate_header(reader, error)) {
        return false;
    }
    /* A short file with another magic is reported as not being an image. */
    if (reader->offset < sizeof(reader->header) &&
        !memcmp(reader->header.magic, HALITE_MAGIC,
                MIN(reader->offset, HALITE_MAGIC_SIZE))) {
        return fail_truncated(reader, error);
    }
    return halite_header_check(&reader->header, error);
}

bool halite_reader_read_head(HaliteReader *reader, GError **error)
{
    HaliteMachineState *machine = &reader->machine;

    if (!read_header(reader, error) ||
        !(machine->ram_map = read_layout(reader, error)) ||
        !(machine->setup = read_part(reader, HALITE_RECORD_SETUP, error)) ||
        !(machine->dictionary = read_dictionary(reader, error))) {
        return halite_reader_annotate_error(reader, error);
    }
    reader->first_block_offset = reader->offset;
    trace_halite_image_read_head(
        reader->source->name ?: "", reader->base, reader->header.id,
        halite_codec_get_name(reader->header.codec), reader->offset);
    return true;
}

static bool read_end_record(HaliteReader *reader, HaliteRecord *record,
                            uint64_t *tail_offset, GError **error)
{
    if (!read_record(reader, record, error)) {
        return false;
    }
    if (record->type != HALITE_RECORD_END ||
        record->length != HALITE_END_RECORD_SIZE) {
        return halite_fail_damaged(
            error,
            "malformed end record at byte %" PRIu64
            ": type %u and length %u, expected %d and %zu",
            reader->offset - record->length, record->type, record->length,
            HALITE_RECORD_END, HALITE_END_RECORD_SIZE);
    }
    memcpy(tail_offset, record->payload, sizeof(*tail_offset));
    return true;
}

static HaliteIndex *read_tail(HaliteReader *reader, HaliteRecord *record,
                              GError **error)
{
    HaliteMachineState *machine = &reader->machine;
    uint64_t tail_offset = reader->offset - record->length, recorded_offset;
    g_autoptr(HalitePart) part = nullptr;

    halite_machine_state_clear_tail(machine);
    if (!(machine->late_pages =
              finish_part(reader, record, HALITE_RECORD_LATE, error)) ||
        !halite_machine_state_check_late_pages(machine, error) ||
        !(machine->devices = read_part(reader, HALITE_RECORD_DEVICES, error)) ||
        !(part = read_part(reader, HALITE_RECORD_INDEX, error)) ||
        !read_end_record(reader, record, &recorded_offset, error)) {
        return nullptr;
    }
    if (recorded_offset != tail_offset) {
        (void)halite_fail_damaged(error,
                                  "the end record has tail offset %" PRIu64
                                  ", expected %" PRIu64,
                                  recorded_offset, tail_offset);
        return nullptr;
    }
    reader->size = reader->offset;
    trace_halite_image_read_tail(tail_offset, reader->size);
    return halite_index_decode(part, &reader->header, machine->ram_map,
                               reader->first_block_offset, tail_offset, error);
}

/* Pass on @index, which may be NULL, with its lists; or free it. */
static HaliteIndex *build_lists(const HaliteReader *reader, HaliteIndex *index,
                                GError **error)
{
    if (index && !halite_index_build_lists(index, error)) {
        halite_reader_annotate_error(reader, error);
        g_clear_pointer(&index, halite_index_free);
    }
    return index;
}

HaliteIndex *halite_reader_read_tail(HaliteReader *reader, HaliteRecord *record,
                                     GError **error)
{
    HaliteIndex *index = read_tail(reader, record, error);

    if (!index) {
        halite_reader_annotate_error(reader, error);
    }
    return build_lists(reader, index, error);
}

static bool seek_to_tail(HaliteReader *reader, HaliteRecord *record,
                         GError **error)
{
    g_autoptr(GError) cause = nullptr;
    uint64_t source_size, tail_offset;

    if (!halite_source_get_size(reader->source, &source_size, error)) {
        return false;
    }
    if (source_size >=
        reader->base + reader->first_block_offset + HALITE_END_RECORD_SIZE) {
        reader->offset = source_size - reader->base - HALITE_END_RECORD_SIZE;
        if (read_end_record(reader, record, &tail_offset, &cause) &&
            tail_offset < reader->offset) {
            reader->offset = tail_offset;
            return true;
        }
    }
    if (g_error_matches(cause, HALITE_ERROR, HALITE_ERROR_SYSTEM)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    return halite_fail(error, HALITE_ERROR_DAMAGED,
                       "the file does not end with the image's end record: its "
                       "%" PRIu64
                       " bytes are truncated, damaged or have been added to",
                       source_size);
}

HaliteIndex *halite_reader_seek_tail_without_lists(HaliteReader *reader,
                                                   GError **error)
{
    g_autoptr(HaliteBuffer) record = halite_buffer_new(HALITE_RECORD_SIZE_MAX);
    uint64_t saved_offset = reader->offset;
    HaliteIndex *index = nullptr;

    if (!seek_to_tail(reader, record, error) ||
        !read_record(reader, record, error) ||
        !(index = read_tail(reader, record, error))) {
        halite_reader_annotate_error(reader, error);
    }
    reader->offset = saved_offset;
    return index;
}

HaliteIndex *halite_reader_seek_tail(HaliteReader *reader, GError **error)
{
    return build_lists(
        reader, halite_reader_seek_tail_without_lists(reader, error), error);
}
