/*
 * The I/O log: the disk sector of each guest page's latest read or write
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_IO_LOG_H
#define MIGRATE_MIG_QEMU_IO_LOG_H

#include "qemu/iov.h"

/*
 * The log is only a hint for the search, so an entry may be stale, or belong to
 * another page.  The functions may be called from any thread.
 */

/* Until this has been called, as in qemu-img, nothing is logged. */
void hmig_io_log_start(uint64_t ram_size);

/* @device and @qiov may be NULL. */
void hmig_io_log_record(const DeviceState *device, int64_t offset,
                        const QEMUIOVector *qiov);

/* Return the logged offset on @device for the page at @host, or -1. */
int64_t hmig_io_log_find_offset(const DeviceState *device, const void *host);

/* With the BQL held: the number of migrations that may be reading disks. */
extern unsigned hmig_disk_reader_count;

#endif
