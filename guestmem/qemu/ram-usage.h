/*
 * The size and residency of guest RAM, for the memory budget
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_QEMU_RAM_USAGE_H
#define GUESTMEM_QEMU_RAM_USAGE_H

#include "guestmem/ram-map.h"

/* In bytes.  hugetlbfs pages come from a pool outside the memory controller. */
typedef struct GuestmemRamUsage {
    uint64_t hugetlb_size; /* not included in the other sizes */
    uint64_t max_size;     /* with all of virtio-mem's memory plugged */
    uint64_t plugged_size; /* the part of @max_size that the guest can access */
    uint64_t resident_size; /* an estimate of the resident part of that */
} GuestmemRamUsage;

/* Any thread.  The regions must be attached; the cost grows with their size. */
GuestmemRamUsage guestmem_ram_map_get_usage(const GuestmemRamMap *ram_map);

#endif
