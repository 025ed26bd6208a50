/*
 * Write an image's records in sequence
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/record-writer.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct HaliteRecordWriter {
    HaliteOutput *output;
    HaliteHeader header;
    HaliteCompressor *compressor;
};

HaliteRecordWriter *halite_record_writer_new(HaliteOutput *output,
                                             HaliteCodecId codec, int level)
{
    HaliteRecordWriter *writer = g_new(HaliteRecordWriter, 1);

    writer->output = output;
    writer->compressor = halite_compressor_new(codec, level, nullptr);
    halite_header_init(&writer->header, codec);
    memcpy(halite_output_reserve_blocking(output, nullptr), &writer->header,
           sizeof(writer->header));
    halite_output_commit(output, sizeof(writer->header));
    return writer;
}

void halite_record_writer_free(HaliteRecordWriter *writer)
{
    halite_compressor_free(writer->compressor);
    g_free(writer);
}

static void commit_record(HaliteRecordWriter *writer, HaliteRecord *record)
{
    halite_record_set_checksum(record, &writer->header,
                               halite_output_get_offset(writer->output));
    halite_output_commit(writer->output, record->length);
}

static bool write_part_record(HaliteRecordWriter *writer, HaliteRecordType type,
                              const uint8_t *data, size_t size, bool is_last,
                              GError **error)
{
    HaliteRecord *record =
        halite_output_reserve_blocking(writer->output, error);
    size_t compressed_size;

    if (!record) {
        return false;
    }
    compressed_size =
        size ? halite_compress(writer->compressor, record->payload, data, size)
             : 0;
    *record = (HaliteRecord){
        .length = sizeof(*record) + compressed_size,
        .type = type,
        .detail = is_last,
        .count = size,
    };
    commit_record(writer, record);
    return true;
}

bool halite_record_writer_write_bytes(HaliteRecordWriter *writer,
                                      HaliteRecordType type, const void *data,
                                      size_t size, GError **error)
{
    size_t offset = 0;

    do {
        size_t chunk_size = MIN(size - offset, HALITE_PART_RECORD_MAX);

        if (!write_part_record(writer, type, (const uint8_t *)data + offset,
                               chunk_size, offset + chunk_size == size,
                               error)) {
            return false;
        }
        offset += chunk_size;
    } while (offset < size);
    return true;
}

bool halite_record_writer_write_part(HaliteRecordWriter *writer,
                                     HaliteRecordType type,
                                     const HalitePart *part, GError **error)
{
    g_autoptr(HalitePartReader) reader = halite_part_reader_new(part);
    uint64_t remaining = halite_part_get_size(part);

    do {
        size_t size = 0;
        const uint8_t *data = halite_part_read_chunk(reader, &size);

        remaining -= size;
        if (!write_part_record(writer, type, data, size, !remaining, error)) {
            return false;
        }
    } while (remaining);
    return true;
}

bool halite_record_writer_write_block(HaliteRecordWriter *writer,
                                      const HaliteBlock *block, GError **error)
{
    HaliteRecord *record =
        halite_output_reserve_blocking(writer->output, error);

    if (!record) {
        return false;
    }
    halite_block_encode(block, record);
    commit_record(writer, record);
    return true;
}

bool halite_record_writer_finish(HaliteRecordWriter *writer,
                                 uint64_t tail_offset, GError **error)
{
    HaliteRecord *record =
        halite_output_reserve_blocking(writer->output, error);

    if (!record) {
        return false;
    }
    *record = (HaliteRecord){ .length = HALITE_END_RECORD_SIZE,
                              .type = HALITE_RECORD_END };
    memcpy(record->payload, &tail_offset, sizeof(tail_offset));
    commit_record(writer, record);
    return halite_output_flush_blocking(writer->output, error);
}

void halite_sync_parent_directory(int fd)
{
    g_autofree char *link_path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = g_file_read_link(link_path, nullptr);
    g_autofree char *directory_path = path ? g_path_get_dirname(path) : nullptr;
    int directory_fd =
        directory_path ? open(directory_path, O_DIRECTORY | O_CLOEXEC) : -1;

    if (directory_fd >= 0) {
        fsync(directory_fd);
        close(directory_fd);
    }
}
