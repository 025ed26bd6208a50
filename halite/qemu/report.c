/*
 * The status of the last save or restore, which query-halite returns
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "halite/qemu/report.h"

HaliteReport halite_report;

void halite_report_reset(HaliteStatus status)
{
    g_free(halite_report.eager_reason);
    g_free(halite_report.free_pages_reason);
    g_free(halite_report.untraced_reason);
    halite_report = (HaliteReport){
        .status = status,
        .is_restore = status == HALITE_STATUS_LOADING,
    };
}
