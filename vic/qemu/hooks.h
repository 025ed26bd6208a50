/*
 * Interrupt coalescing for virtio-scsi: the device's entry points
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIC_QEMU_HOOKS_H
#define VIC_QEMU_HOOKS_H

#include "hw/virtio/virtio.h"
#include "qapi/qapi-types-vic.h"
#include "vic/policy.h"

struct VirtIOSCSI;
struct virtio_scsi_cmd_resp;
typedef struct VicQueue VicQueue;

/* Written under the BQL.  Not migrated: a stopped guest has nothing pending. */
typedef struct VicDevice {
    bool enabled;
    VicPolicy policy; /* selects config.policy */
    VicConfig config;
    VicQueue *queues; /* one for each request queue, while realized */
    VMChangeStateEntry *vm_state_entry;
} VicDevice;

/* Add the "vic" and "vic-*" properties. */
void vic_class_init(ObjectClass *klass);

/* Context: BQL held, s->vq_aio_context valid */
void vic_realize(struct VirtIOSCSI *s);
void vic_unrealize(struct VirtIOSCSI *s);

/* Call for each request on any virtqueue.  Context: any thread */
void vic_request_new(struct VirtIOSCSI *s, VirtQueue *vq);
void vic_request_free(struct VirtIOSCSI *s, VirtQueue *vq);

/*
 * @elem has been pushed to @vq.  Return true if vIC will notify the guest
 * later, or false if the caller must notify it now.  Call this before
 * virtio_notify(), which records the used index as signalled.  @resp is only
 * read for a request queue.
 */
bool vic_defer_notification(struct VirtIOSCSI *s, VirtQueue *vq,
                            const VirtQueueElement *elem,
                            const struct virtio_scsi_cmd_resp *resp);

/* Schedule the delivery of all pending completions.  Context: any thread */
void vic_flush_async(struct VirtIOSCSI *s);

/*
 * Deliver all pending completions, and reset each coalescer from the device's
 * properties.
 * Context: BQL held; polls the main loop
 */
void vic_restart(struct VirtIOSCSI *s);

/* VirtioDeviceClass.queue_reset */
void vic_queue_reset(VirtIODevice *vdev, uint32_t index);

#endif
