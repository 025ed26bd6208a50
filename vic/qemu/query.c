/*
 * Interrupt coalescing for virtio-scsi: the query-vic command
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/qapi-commands-vic.h"
#include "vic/qemu/device.h"

static int collect_device(Object *obj, void *devices)
{
    if (object_dynamic_cast(obj, TYPE_VIRTIO_SCSI)) {
        g_ptr_array_add(devices, object_ref(obj));
    }
    return 0;
}

static VicInfo *get_device_info(VirtIOSCSI *s)
{
    VicInfo *info = g_new0(VicInfo, 1);
    VicQueueInfoList **tail = &info->queues;

    info->path = object_get_canonical_path(OBJECT(s));
    info->enabled = s->vic.enabled;
    info->policy = s->vic.policy;
    for (uint32_t i = 0; i < s->parent_obj.conf.num_queues; i++) {
        QAPI_LIST_APPEND(tail, vic_get_queue_info(s, i));
    }
    return info;
}

VicInfoList *qmp_query_vic(Error **errp)
{
    g_autoptr(GPtrArray) devices = g_ptr_array_new_with_free_func(object_unref);
    VicInfoList *list = NULL, **tail = &list;

    /* Reading a queue polls, which is not safe in a walk of the QOM tree. */
    object_child_foreach_recursive(object_get_root(), collect_device, devices);
    for (guint i = 0; i < devices->len; i++) {
        VirtIOSCSI *s = devices->pdata[i];

        if (s->vic.queues) {
            QAPI_LIST_APPEND(tail, get_device_info(s));
        }
    }
    return list;
}
