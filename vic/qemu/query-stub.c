/*
 * The query-vic command of a QEMU that is built without virtio-scsi
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/qapi-commands-vic.h"

VicInfoList *qmp_query_vic(Error **errp)
{
    return NULL;
}
