/*
 * Large buffers on transparent huge pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/hugepage-buffer.h"

#include <errno.h>
#include <sys/mman.h>

void *hmig_hugepage_buffer_new(size_t size, GError **error)
{
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED) {
        (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                          "cannot allocate %zu bytes for MiG: %s", size,
                          g_strerror(errno));
        return nullptr;
    }
    madvise(memory, size, MADV_HUGEPAGE);
    /* The buffer contains guest data, which a core dump may have to omit. */
    madvise(memory, size, MADV_DONTDUMP);
    return memory;
}

void hmig_hugepage_buffer_free(void *memory, size_t size)
{
    if (memory) {
        munmap(memory, size);
    }
}
