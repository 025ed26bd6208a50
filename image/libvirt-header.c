/*
 * The fixed header of a libvirt save file, which locates QEMU's data
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/libvirt-header.h"

#include <string.h>

#define UNFINISHED_MAGIC "LibvirtQemudPart"

/* libvirt's protocol carries at most 4 MiB of XML. */
constexpr uint32_t DATA_SIZE_MAX = 32 << 20;

static const char *const format_names[] = {
    "raw", "gzip", "bzip2", "xz", "lzop", "zstd", "sparse",
};

bool halite_libvirt_has_magic(const void *data, size_t size)
{
    return size >= HALITE_LIBVIRT_MAGIC_SIZE &&
           (!memcmp(data, HALITE_LIBVIRT_MAGIC, HALITE_LIBVIRT_MAGIC_SIZE) ||
            !memcmp(data, UNFINISHED_MAGIC, HALITE_LIBVIRT_MAGIC_SIZE));
}

bool halite_libvirt_header_check(const HaliteLibvirtHeader *header,
                                 size_t read_size, GError **error)
{
    if (!halite_libvirt_has_magic(header, read_size)) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "not a Halite image");
    }
    if (!memcmp(header->magic, UNFINISHED_MAGIC, sizeof(header->magic))) {
        return halite_fail_damaged(error, "libvirt did not finish this save");
    }
    if (read_size < sizeof(*header)) {
        return halite_fail_damaged(
            error, "it ends in libvirt's header, after %zu of %zu bytes",
            read_size, sizeof(*header));
    }
    if (header->version != HALITE_LIBVIRT_VERSION ||
        header->format >= G_N_ELEMENTS(format_names)) {
        return halite_fail(
            error, HALITE_ERROR_UNSUPPORTED,
            "libvirt's header has unknown version %u or "
            "format %u: expected version %d and a format below %zu",
            header->version, header->format, HALITE_LIBVIRT_VERSION,
            G_N_ELEMENTS(format_names));
    }
    if (header->data_size > DATA_SIZE_MAX ||
        header->cookie_offset >= header->data_size) {
        return halite_fail_damaged(error,
                                   "wrong sizes in libvirt's header: expected "
                                   "cookie offset %u < data size %u <= %u",
                                   header->cookie_offset, header->data_size,
                                   DATA_SIZE_MAX);
    }
    return true;
}

uint64_t
halite_libvirt_header_get_data_offset(const HaliteLibvirtHeader *header)
{
    return sizeof(*header) + header->data_size;
}

const char *
halite_libvirt_header_get_format_name(const HaliteLibvirtHeader *header)
{
    return format_names[header->format];
}

bool halite_libvirt_header_reject_stock(const HaliteLibvirtHeader *header,
                                        int first_byte, GError **error)
{
    /*
     * A migration stream starts with "QEVM".  The other formats compress one.
     */
    if (first_byte == 'Q' || (header->format != HALITE_LIBVIRT_FORMAT_RAW &&
                              header->format != HALITE_LIBVIRT_FORMAT_SPARSE)) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "not a Halite image: this is a libvirt save in "
                           "stock QEMU's format (%s)",
                           halite_libvirt_header_get_format_name(header));
    }
    return true;
}
