/*
 * Read a guest's disk without blocking its other users
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "block/block_int.h"
#include "block/throttle-groups.h"
#include "migrate-mig/qemu/disk.h"
#include "migrate-mig/qemu/file-io.h"
#include "migrate-mig/qemu/trace.h"
#include "system/block-backend.h"

#define RETRY_INTERVAL_NS (5 * SCALE_MS)

typedef struct DiskRequest {
    HmigFileReader reader;
    const HmigDisk *disk;
    BlockBackend *blk;
    int64_t coroutine_fn GRAPH_RDLOCK_PTR (*fn)(struct DiskRequest *request,
                                                BdrvChild *child);
    int64_t offset, size;
    void *buffer;    /* set for a read, which the throttle limits */
    bool must_retry; /* after a drain, or a delay by a throttle */
} DiskRequest;

/*
 * These drivers reach their children from the calling coroutine or its
 * AioTasks, and end in file-posix.  A request to a network protocol such as NBD
 * or RBD could not be cancelled.
 */
static bool GRAPH_RDLOCK is_cancellable(BlockDriverState *bs)
{
    static const char *const drivers[] = {
        "file",       "host_device", "raw",  "qcow2", "luks",
        "vdi",        "vhdx",        "vmdk", "vpc",   "throttle",
        "commit_top", "mirror_top",  NULL,
    };
    BdrvChild *child;

    if (!bs->drv || !g_strv_contains(drivers, bs->drv->format_name) ||
        bdrv_is_sg(bs) || qatomic_read(&bs->copy_on_read)) {
        return false;
    }
    QLIST_FOREACH(child, &bs->children, next)
    {
        if (!is_cancellable(child->bs)) {
            return false;
        }
    }
    return true;
}

/* Return the edge to the guest's data, or NULL unless it is safe to read. */
static BdrvChild *GRAPH_RDLOCK find_data_child(BlockBackend *blk)
{
    /* Casting const away is safe: reads do not modify the edge. */
    BdrvChild *child = (BdrvChild *)blk_root(blk);

    /* A filter could copy what MiG reads. */
    while (child && bdrv_filter_child(child->bs)) {
        child = bdrv_filter_child(child->bs);
    }
    if (child && qatomic_read(&child->bs->copy_on_read)) {
        child = bdrv_cow_child(child->bs);
    }
    return child && is_cancellable(child->bs) ? child : NULL;
}

bool no_coroutine_fn hmig_disk_is_readable(BlockBackend *blk)
{
    GRAPH_RDLOCK_GUARD_MAINLOOP();
    return find_data_child(blk);
}

/* Charge the throttles above the data node, unless one would delay the read. */
static bool GRAPH_RDLOCK charge_throttles(BlockBackend *blk, int64_t size)
{
    ThrottleGroupMember *member = &blk_get_public(blk)->throttle_group_member;

    if (member->throttle_state &&
        !throttle_group_try_account(member, size, THROTTLE_READ)) {
        return false;
    }
    for (BlockDriverState *bs = blk_bs(blk); bdrv_filter_bs(bs);
         bs = bdrv_filter_bs(bs)) {
        /* The state of a throttle filter is its ThrottleGroupMember. */
        if (g_str_equal(bs->drv->format_name, "throttle") &&
            !throttle_group_try_account(bs->opaque, size, THROTTLE_READ)) {
            return false;
        }
    }
    return true;
}

static bool should_cancel(HmigFileReader *reader)
{
    DiskRequest *request = container_of(reader, DiskRequest, reader);

    request->must_retry |=
        blk_in_drain(request->blk) || qatomic_read(request->disk->is_cancelled);
    return request->must_retry;
}

static int64_t coroutine_fn try_request(DiskRequest *request)
{
    int64_t deadline_us = request->disk->throttle_deadline_us, result;
    BdrvChild *child;

    GRAPH_RDLOCK_GUARD();
    child = find_data_child(request->blk);
    if (!child) {
        return -ENOMEDIUM;
    }
    if (request->buffer && !charge_throttles(request->blk, request->size)) {
        request->must_retry =
            !deadline_us || g_get_monotonic_time() < deadline_us;
        return -ETIMEDOUT;
    }
    co_set_file_reader(&request->reader.parent);
    result = request->fn(request, child);
    co_set_file_reader(NULL);
    return result;
}

static BlockBackend *find_backend(const DeviceState *device)
{
    BlockBackend *blk = blk_all_next(NULL);

    while (blk && blk_get_attached_dev(blk) != device) {
        blk = blk_all_next(blk);
    }
    return blk;
}

static int64_t coroutine_fn run_request(DiskRequest *request)
{
    const HmigDisk *disk = request->disk;

    hmig_file_reader_init(&request->reader, disk->workers, should_cancel);
    while (!qatomic_read(disk->is_cancelled)) {
        request->blk = find_backend(disk->device);
        if (!request->blk) {
            return -ENODEV;
        }
        if (!blk_in_drain(request->blk)) {
            int64_t result;

            request->must_retry = false;
            /* This keeps the backend alive: its deletion drains it first. */
            blk_inc_in_flight(request->blk);
            result = try_request(request);
            blk_dec_in_flight(request->blk);
            if (!request->must_retry) {
                if (result < 0) {
                    trace_halite_mig_disk_error(request->offset, request->size,
                                                result);
                }
                return result;
            }
            trace_halite_mig_disk_retry(request->offset, request->size, result);
        }
        qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, RETRY_INTERVAL_NS);
    }
    return -ECANCELED;
}

static int64_t coroutine_fn GRAPH_RDLOCK get_disk_size(DiskRequest *request,
                                                       BdrvChild *child)
{
    return child->bs->total_sectors * BDRV_SECTOR_SIZE;
}

int64_t coroutine_fn hmig_disk_get_size(const HmigDisk *disk)
{
    return run_request(&(DiskRequest){ .disk = disk, .fn = get_disk_size });
}

static int64_t coroutine_fn GRAPH_RDLOCK read_range(DiskRequest *request,
                                                    BdrvChild *child)
{
    if (request->offset + request->size > get_disk_size(request, child)) {
        return -EINVAL;
    }
    return bdrv_co_pread(child, request->offset, request->size, request->buffer,
                         0);
}

int coroutine_fn hmig_disk_read(const HmigDisk *disk, int64_t offset,
                                int64_t size, void *buffer)
{
    DiskRequest request = {
        .disk = disk,
        .fn = read_range,
        .offset = offset,
        .size = size,
        .buffer = buffer,
    };

    return run_request(&request);
}

static int64_t coroutine_fn GRAPH_RDLOCK find_layer(DiskRequest *request,
                                                    BdrvChild *child)
{
    int64_t size = 0;
    int status = bdrv_co_block_status_above(child->bs, NULL, request->offset,
                                            request->size, &size, NULL, NULL);

    if (status < 0 || !size) {
        return status < 0 ? status : -EINVAL;
    }
    request->size = size;
    if (status & BDRV_BLOCK_ZERO || !(status & BDRV_BLOCK_DATA)) {
        return HMIG_LAYER_NONE;
    }
    status = bdrv_co_is_allocated(child->bs, request->offset, size, &size);
    if (status < 0 || !size) {
        return status < 0 ? status : -EINVAL;
    }
    request->size = size;
    return status && !bdrv_is_read_only(child->bs) ? HMIG_LAYER_WRITABLE
                                                   : HMIG_LAYER_READ_ONLY;
}

int coroutine_fn hmig_disk_find_layer(const HmigDisk *disk, int64_t offset,
                                      int64_t *size)
{
    DiskRequest request = {
        .disk = disk, .fn = find_layer, .offset = offset, .size = *size
    };
    int result = run_request(&request);

    *size = request.size;
    return result;
}
