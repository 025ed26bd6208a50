/*
 * Read and write the header, domain XML and cookie of a libvirt save file
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_SAVE_FILE_H
#define VIRT_SAVE_FILE_H

#include <stdint.h>
#include <stdio.h>

#include "image/libvirt-header.h"
#include "virt/xml.h"

typedef struct VirtSaveFile {
    HaliteLibvirtHeader header;
    xmlDoc *domain;
    char *cookie; /* or NULL */
} VirtSaveFile;

/* Leaves @file positioned at QEMU's data.  Errors are in HALITE_ERROR. */
VirtSaveFile *virt_save_file_read(FILE *file, GError **error);

/* Preserves the offset of QEMU's data, on which the "sparse" format relies. */
[[nodiscard]] bool virt_save_file_write(const VirtSaveFile *save, FILE *file,
                                        GError **error);

const char *virt_save_file_get_format_name(const VirtSaveFile *save);

void virt_save_file_free(VirtSaveFile *save);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VirtSaveFile, virt_save_file_free)

#endif
