/*
 * Page-aligned buffers for guest data, excluded from core dumps
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_BUFFER_H
#define UTIL_BUFFER_H

#include <glib.h>

/*
 * Return @size zeroed, page-aligned bytes in a separate mapping.  The mapping
 * is excluded from core dumps and child processes, is populated on demand, and
 * is unmapped when freed.  Aborts on failure, like g_malloc().
 */
void *halite_buffer_new(size_t size);

/* @buffer may be NULL. */
void halite_buffer_free(void *buffer);

typedef void HaliteBuffer;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteBuffer, halite_buffer_free)

/* Allocator callbacks, for example for ZSTD_customMem.  @opaque is unused. */
void *halite_buffer_alloc_cb(void *opaque, size_t size);
void halite_buffer_free_cb(void *opaque, void *buffer);

#endif
