/*
 * Read a guest's disk without blocking its other users
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_DISK_H
#define MIGRATE_MIG_QEMU_DISK_H

#include "migrate-mig/qemu/workers.h"

/*
 * MiG holds no reference or permission on any node.  Each request looks the
 * device's medium up again, is cancelled and retried on a drain, and uses only
 * the throttle's unused rate.  All of this runs in the main loop.
 */
typedef struct HmigDisk {
    const DeviceState *device;    /* never dereferenced: may be unplugged */
    HmigWorkers *workers;         /* with HMIG_FILE_READ_SIZE of scratch */
    const bool *is_cancelled;     /* any thread may set it, atomically */
    int64_t throttle_deadline_us; /* monotonic; 0 to wait without limit */
} HmigDisk;

typedef enum HmigLayer {
    HMIG_LAYER_READ_ONLY,
    HMIG_LAYER_WRITABLE,
    HMIG_LAYER_NONE, /* a hole, or zeros */
} HmigLayer;

/* Return whether @blk has a medium whose reads can be cancelled. */
bool no_coroutine_fn hmig_disk_is_readable(BlockBackend *blk);

/* These return a negative errno on failure. */
int64_t coroutine_fn hmig_disk_get_size(const HmigDisk *disk);
int coroutine_fn hmig_disk_read(const HmigDisk *disk, int64_t offset,
                                int64_t size, void *buffer);

/* Reduce @size to an extent of one HmigLayer, and return that layer. */
int coroutine_fn hmig_disk_find_layer(const HmigDisk *disk, int64_t offset,
                                      int64_t *size);

#endif
