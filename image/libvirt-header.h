/*
 * The fixed header of a libvirt save file, which locates QEMU's data
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_LIBVIRT_HEADER_H
#define IMAGE_LIBVIRT_HEADER_H

#include <stdint.h>

#include "util/error.h"

#define HALITE_LIBVIRT_MAGIC "LibvirtQemudSave"
#define HALITE_LIBVIRT_MAGIC_SIZE 16
#define HALITE_LIBVIRT_VERSION 2
#define HALITE_LIBVIRT_FORMAT_RAW 0
#define HALITE_LIBVIRT_FORMAT_SPARSE 6

/* libvirt writes it in host byte order; only little-endian is supported. */
typedef struct HaliteLibvirtHeader {
    char magic[HALITE_LIBVIRT_MAGIC_SIZE] __attribute__((nonstring));
    uint32_t version;
    uint32_t data_size; /* of what follows: domain XML, cookie and padding */
    uint32_t was_running;
    uint32_t format;
    uint32_t cookie_offset;
    uint32_t unused[14];
} HaliteLibvirtHeader;

/* Whether @data starts with the magic of a finished or unfinished save file. */
bool halite_libvirt_has_magic(const void *data, size_t size);

/* Validate @header, of which the file contained @read_size bytes. */
[[nodiscard]] bool
halite_libvirt_header_check(const HaliteLibvirtHeader *header, size_t read_size,
                            GError **error);

/* The remaining functions require a validated @header. */

/* The offset of QEMU's data from the start of @header */
uint64_t
halite_libvirt_header_get_data_offset(const HaliteLibvirtHeader *header);

const char *
halite_libvirt_header_get_format_name(const HaliteLibvirtHeader *header);

/* Fail if QEMU's data, which starts with @first_byte, is in a stock format. */
[[nodiscard]] bool
halite_libvirt_header_reject_stock(const HaliteLibvirtHeader *header,
                                   int first_byte, GError **error);

#endif
