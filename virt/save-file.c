/*
 * Read and write the header, domain XML and cookie of a libvirt save file
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virt/save-file.h"

#include <errno.h>
#include <string.h>

#include "util/error.h"

static bool read_header(FILE *file, HaliteLibvirtHeader *header, GError **error)
{
    size_t read_size = fread(header, 1, sizeof(*header), file);

    return ferror(file) ? halite_fail_errno(error, "cannot read the image")
                        : halite_libvirt_header_check(header, read_size, error);
}

/* Read the @size bytes of domain XML, cookie and padding. */
static bool read_data(FILE *file, void *data, size_t size, GError **error)
{
    size_t read_size = fread(data, 1, size, file);

    if (ferror(file)) {
        return halite_fail_errno(error, "cannot read the image");
    }
    return read_size == size ||
           halite_fail_damaged(
               error, "it ends in libvirt's header, after %zu of %zu bytes",
               sizeof(HaliteLibvirtHeader) + read_size,
               sizeof(HaliteLibvirtHeader) + size);
}

VirtSaveFile *virt_save_file_read(FILE *file, GError **error)
{
    g_autoptr(VirtSaveFile) save = g_new0(VirtSaveFile, 1);
    const HaliteLibvirtHeader *header = &save->header;
    g_autoptr(GError) cause = nullptr;
    g_autofree char *data = nullptr;

    if (!read_header(file, &save->header, error)) {
        return nullptr;
    }
    data = g_malloc0(header->data_size + 1);
    if (!read_data(file, data, header->data_size, error)) {
        return nullptr;
    }
    save->domain = virt_xml_parse(data, &cause);
    if (!save->domain) {
        (void)halite_fail_damaged(error, "libvirt's header has %s",
                                  cause->message);
        return nullptr;
    }
    if (header->cookie_offset) {
        save->cookie = g_strdup(data + header->cookie_offset);
    }
    return g_steal_pointer(&save);
}

bool virt_save_file_write(const VirtSaveFile *save, FILE *file, GError **error)
{
    HaliteLibvirtHeader header = save->header;
    g_autofree char *xml = virt_xml_format(save->domain);
    g_autofree char *data = g_malloc0(header.data_size);
    size_t xml_size = strlen(xml) + 1;
    size_t cookie_size = save->cookie ? strlen(save->cookie) + 1 : 0;

    if (xml_size + cookie_size > header.data_size) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "libvirt's header has no room for the new XML: %zu "
                           "bytes, at most %u",
                           xml_size + cookie_size, header.data_size);
    }
    memcpy(data, xml, xml_size);
    if (save->cookie) {
        header.cookie_offset = xml_size;
        memcpy(data + xml_size, save->cookie, cookie_size);
    }
    return (fwrite(&header, sizeof(header), 1, file) &&
            fwrite(data, header.data_size, 1, file)) ||
           halite_fail_errno(error, "cannot write the output");
}

const char *virt_save_file_get_format_name(const VirtSaveFile *save)
{
    return halite_libvirt_header_get_format_name(&save->header);
}

void virt_save_file_free(VirtSaveFile *save)
{
    xmlFreeDoc(save->domain);
    g_free(save->cookie);
    g_free(save);
}
