/*
 * The I/O log: the disk sector of each guest page's latest read or write
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "migrate-mig/qemu/io-log.h"
#include "qemu/host-utils.h"
#include "qemu/iov.h"
#include "qemu/xxhash.h"

#define LOG_PAGE_SIZE 4096
#define LOG_SECTOR_SIZE 512
#define MAX_ENTRY_COUNT (1 << 24)
#define TAG_MASK 0xffff

unsigned hmig_disk_reader_count;

/* Indexed by host page: the sector number << 16, with a hash of the device. */
static uint64_t *entries;
static uint64_t entry_count;

void hmig_io_log_start(uint64_t ram_size)
{
    entry_count = pow2ceil(MIN(ram_size / LOG_PAGE_SIZE, MAX_ENTRY_COUNT));
    qatomic_store_release(&entries, g_new0(uint64_t, entry_count));
}

static uint64_t get_device_tag(const DeviceState *device)
{
    return qemu_xxhash2((uintptr_t)device) % TAG_MASK + 1;
}

static uint64_t *get_entry(uintptr_t host)
{
    return &entries[host / LOG_PAGE_SIZE & (entry_count - 1)];
}

void hmig_io_log_record(const DeviceState *device, int64_t offset,
                        const QEMUIOVector *qiov)
{
    if (!device || !qiov || !qatomic_load_acquire(&entries)) {
        return;
    }
    for (int i = 0; i < qiov->niov; offset += qiov->iov[i++].iov_len) {
        uintptr_t base = (uintptr_t)qiov->iov[i].iov_base;

        for (size_t position = -base % LOG_PAGE_SIZE;
             position + LOG_PAGE_SIZE <= qiov->iov[i].iov_len;
             position += LOG_PAGE_SIZE) {
            qatomic_set(get_entry(base + position),
                        (offset + position) / LOG_SECTOR_SIZE * (TAG_MASK + 1) |
                            get_device_tag(device));
        }
    }
}

int64_t hmig_io_log_find_offset(const DeviceState *device, const void *host)
{
    uint64_t value = qatomic_read(get_entry((uintptr_t)host));

    return (value & TAG_MASK) == get_device_tag(device)
               ? value / (TAG_MASK + 1) * LOG_SECTOR_SIZE
               : -1;
}
