/*
 * Write a fuzz target's initial corpus to the directory $FUZZ_SEEDS
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);

void fuzz_add_seed(const void *data, size_t size)
{
    static unsigned seed_count;
    g_autofree char *path =
        g_strdup_printf("%s/seed-%u", g_getenv("FUZZ_SEEDS"), seed_count++);
    GError *error = nullptr;

    if (!g_file_set_contents(path, data, size, &error)) {
        g_error("%s", error->message);
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    if (g_getenv("FUZZ_SEEDS")) {
        fuzz_generate_seeds();
    }
    return 0;
}
