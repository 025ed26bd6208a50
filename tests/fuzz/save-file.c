/*
 * Fuzz target: the header, domain XML and cookie of a libvirt save file
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include "virt/save-file.h"

void fuzz_generate_seeds(void)
{
    struct {
        HaliteLibvirtHeader header;
        char data[64];
    } seed = {
        { HALITE_LIBVIRT_MAGIC, HALITE_LIBVIRT_VERSION, sizeof(seed.data), 1,
          HALITE_LIBVIRT_FORMAT_RAW, 32 },
        "<domain><name>a</name></domain>\0<cookie/>",
    };

    fuzz_add_seed(&seed, sizeof(seed));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *in = fmemopen((void *)data, size, "r");
    FILE *out = fopen("/dev/null", "w");
    g_autoptr(GError) error = nullptr;
    g_autoptr(VirtSaveFile) save = nullptr;

    g_assert(in && out);
    save = virt_save_file_read(in, &error);
    g_assert(!save != !error);
    if (save) {
        g_assert(virt_save_file_get_format_name(save));
        (void)virt_save_file_write(save, out, nullptr);
    }
    fclose(in);
    fclose(out);
    return 0;
}
