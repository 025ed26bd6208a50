/*
 * Cancellable system calls on a disk's host files
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_FILE_IO_H
#define MIGRATE_MIG_QEMU_FILE_IO_H

#include "migrate-mig/qemu/file-reader.h"
#include "migrate-mig/qemu/workers.h"

#define HMIG_FILE_READ_SIZE (256 * 1024) /* the scratch size of @workers */

/* For coroutines in the main loop. */
typedef struct HmigFileReader {
    CoFileReader parent;
    HmigWorkers *workers;
    /* Polled during a call, which fails with -ECANCELED once this is true. */
    bool (*should_cancel)(struct HmigFileReader *reader);
} HmigFileReader;

void hmig_file_reader_init(HmigFileReader *reader, HmigWorkers *workers,
                           bool (*should_cancel)(HmigFileReader *reader));

#endif
