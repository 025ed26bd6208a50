/*
 * Page-aligned buffers for guest data, excluded from core dumps
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/buffer.h"

#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <stdckdint.h>
#include <stdint.h>
#include <sys/mman.h>

/* The page before the buffer stores the mapping's size. */
static constexpr size_t HEADER_SIZE = 4096;
static constexpr size_t REDZONE_SIZE = 64;

void *halite_buffer_new(size_t size)
{
    size_t mapping_size;
    uint8_t *mapping;

    if (ckd_add(&mapping_size, size, HEADER_SIZE + REDZONE_SIZE)) {
        g_error("cannot map a buffer of %zu bytes: %s", size,
                g_strerror(EOVERFLOW));
    }
    mapping = mmap(nullptr, mapping_size, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED ||
        madvise(mapping, mapping_size, MADV_DONTDUMP) ||
        madvise(mapping, mapping_size, MADV_DONTFORK)) {
        g_error("cannot map a buffer of %zu bytes: %s", size,
                g_strerror(errno));
    }
    *(size_t *)mapping = mapping_size;
    ASAN_POISON_MEMORY_REGION(mapping + HEADER_SIZE - REDZONE_SIZE,
                              REDZONE_SIZE);
    ASAN_POISON_MEMORY_REGION(mapping + HEADER_SIZE + size, REDZONE_SIZE);
    return mapping + HEADER_SIZE;
}

void halite_buffer_free(void *buffer)
{
    if (buffer) {
        uint8_t *mapping = (uint8_t *)buffer - HEADER_SIZE;
        size_t mapping_size = *(size_t *)mapping;

        ASAN_UNPOISON_MEMORY_REGION(mapping, mapping_size);
        munmap(mapping, mapping_size);
    }
}

void *halite_buffer_alloc_cb(void *opaque, size_t size)
{
    return halite_buffer_new(size);
}

void halite_buffer_free_cb(void *opaque, void *buffer)
{
    halite_buffer_free(buffer);
}
