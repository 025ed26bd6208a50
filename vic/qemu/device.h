/*
 * Interrupt coalescing for virtio-scsi: internal interface
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIC_QEMU_DEVICE_H
#define VIC_QEMU_DEVICE_H

#include "hw/virtio/virtio-scsi.h"

/* Context: BQL held; polls the main loop */
VicQueueInfo *vic_get_queue_info(VirtIOSCSI *s, uint32_t index);

#endif
