/*
 * Open the image or libvirt save file named on the command line
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cli/image.h"
#include "cli/path.h"

static ssize_t read_stream(void *opaque, void *data, size_t size,
                           GError **error)
{
    size_t read_size = fread(data, 1, size, opaque);

    if (ferror(opaque)) {
        (void)halite_fail_errno(error, "cannot read the image");
        return -1;
    }
    return read_size;
}

static int peek_byte(FILE *file)
{
    return ungetc(getc(file), file);
}

static bool check_file_type(const CliImage *image, const char *name,
                            bool needs_seek, GError **error)
{
    return S_ISREG(image->stat.st_mode) || !needs_seek ||
           halite_fail(error, HALITE_ERROR_SYSTEM, "%s: not a regular file",
                       name);
}

static bool open_file(CliImage *image, const char *name, bool needs_seek,
                      GError **error)
{
    g_auto(CliPath) path = { 0 };
    int fd;

    if (g_str_equal(name, "-")) {
        image->file = stdin;
        return fstat(STDIN_FILENO, &image->stat)
                   ? halite_fail_errno(error, name)
                   : check_file_type(image, name, needs_seek, error);
    }
    if (!cli_path_resolve(&path, name, error)) {
        return false;
    }
    /* Check the type first, because open() blocks on a FIFO. */
    image->stat = path.stat;
    if (path.fd >= 0 && !check_file_type(image, name, needs_seek, error)) {
        return false;
    }
    fd = cli_path_open(&path, O_RDONLY, error);
    if (fd < 0) {
        return false;
    }
    image->file = fdopen(fd, "r");
    return image->file || halite_fail_errno(error, name);
}

/* The reader could skip libvirt's header, but the commands need its XML. */
static bool read_libvirt_header(CliImage *image, const char *name,
                                bool *is_stock, GError **error)
{
    image->save_file = virt_save_file_read(image->file, error);
    if (image->save_file) {
        *is_stock = !halite_libvirt_header_reject_stock(
            &image->save_file->header, peek_byte(image->file),
            image->accept_stock ? nullptr : error);
        if (!*is_stock || image->accept_stock) {
            return true;
        }
    }
    g_prefix_error(error, "%s: ", name);
    return false;
}

bool cli_image_open(CliImage *image, const CliOptions *options, bool with_index,
                    GError **error)
{
    const char *name = options->operands[0];
    g_autoptr(HaliteSource) source = nullptr;
    uint64_t offset = options->offset;
    bool is_stock = false;

    if (!open_file(image, name, with_index || offset, error)) {
        return false;
    }
    if (!offset && peek_byte(image->file) == HALITE_LIBVIRT_MAGIC[0]) {
        if (!read_libvirt_header(image, name, &is_stock, error)) {
            return false;
        }
        offset =
            halite_libvirt_header_get_data_offset(&image->save_file->header);
    }
    image->size = MAX(image->stat.st_size, offset) - offset;
    if (is_stock) {
        return true;
    }
    if (S_ISREG(image->stat.st_mode)) {
        source = halite_source_new_file(fileno(image->file), name);
    } else {
        source = halite_source_new_stream(read_stream, image->file, name);
        offset = 0; /* the stream is positioned at the image */
    }
    image->reader = halite_reader_new(source, offset);
    return halite_reader_read_head(image->reader, error) &&
           (!with_index ||
            (image->index = halite_reader_seek_tail(image->reader, error)));
}

void cli_image_clear(CliImage *image)
{
    g_clear_pointer(&image->index, halite_index_free);
    g_clear_pointer(&image->reader, halite_reader_free);
    g_clear_pointer(&image->save_file, virt_save_file_free);
    g_clear_pointer(&image->file, fclose);
}
