/*
 * Large buffers on transparent huge pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_HUGEPAGE_BUFFER_H
#define MIGRATE_MIG_HUGEPAGE_BUFFER_H

#include "migrate-mig/format.h"

/* Return @size zero bytes, which become resident only when touched. */
void *hmig_hugepage_buffer_new(size_t size, GError **error);

/* @memory may be NULL. */
void hmig_hugepage_buffer_free(void *memory, size_t size);

#endif
