/*
 * The hook by which file-posix delegates a coroutine's reads to MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_FILE_READER_H
#define MIGRATE_MIG_QEMU_FILE_READER_H

#include "qemu/coroutine_int.h"
#include "qemu/iov.h"

/* The functions return a negative errno on failure. */
typedef struct CoFileReader {
    /* Fill @qiov from @offset, with zeros beyond the end of the file. */
    int coroutine_fn (*co_read)(struct CoFileReader *reader, int fd,
                                int64_t offset, QEMUIOVector *qiov);
    /* Return 1 for data and 0 for a hole, of *@size bytes from @offset. */
    int coroutine_fn (*co_find_extent)(struct CoFileReader *reader, int fd,
                                       int64_t offset, int64_t *size);
} CoFileReader;

/* NULL unless set by the current coroutine, or by the parent of its AioTask. */
static inline CoFileReader *coroutine_fn co_get_file_reader(void)
{
    return qemu_coroutine_self()->file_reader;
}

static inline void coroutine_fn co_set_file_reader(CoFileReader *reader)
{
    qemu_coroutine_self()->file_reader = reader;
}

#endif
