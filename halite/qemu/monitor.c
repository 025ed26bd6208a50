/*
 * query-halite and info halite
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "halite/qemu/load-state.h"
#include "halite/qemu/report.h"
#include "monitor/hmp.h"
#include "monitor/monitor.h"
#include "qapi/qapi-commands-halite.h"

HaliteInfo *qmp_query_halite(Error **errp)
{
    const HaliteReport *report = &halite_report;
    const HaliteProgress *progress = &report->progress;
    bool is_save = !report->is_restore && report->status != HALITE_STATUS_NONE;
    char *damage = halite_load_get_damage();
    HaliteInfo *info = g_new(HaliteInfo, 1);

    *info = (HaliteInfo){
        .status = damage ? HALITE_STATUS_DAMAGED : report->status,
        .total = progress->total_bytes,
        .remaining = progress->remaining_bytes,
        .image_bytes = progress->image_bytes,
        .stored_pages = progress->stored_pages,
        .duplicate_pages = progress->duplicate_pages,
        .free_pages = progress->free_pages,
        .faults = progress->faults,
        .disk_faults = progress->disk_faults,
        .traced_faults = progress->traced_faults,
        .vcpu_faults = progress->vcpu_faults,
        .prefetched_pages = progress->prefetched_pages,
        .prefetch_hits = progress->prefetch_hits,
        .buffer_peak = progress->buffer_peak_bytes,
        .has_live = is_save,
        .live = report->live,
        .untraced_reason = g_strdup(report->untraced_reason),
        .has_ordered = is_save,
        .ordered = report->ordered,
        .free_pages_reason = g_strdup(report->free_pages_reason),
        .has_lazy = report->lazy || report->eager_reason,
        .lazy = report->lazy,
        .eager_reason = g_strdup(report->eager_reason),
        .has_needs_image = report->lazy,
        .needs_image = halite_load_needs_file(),
        .has_leased = report->lazy,
        .leased = report->leased,
        .error = damage,
        .has_missing_pages = damage,
        .missing_pages = progress->missing_pages,
    };
    return info;
}

void hmp_info_halite(Monitor *mon, const QDict *qdict)
{
    g_autoptr(HaliteInfo) info = qmp_query_halite(NULL);

    monitor_printf(mon, "status: %s\n", HaliteStatus_str(info->status));
    if (info->status == HALITE_STATUS_NONE) {
        return;
    }
    monitor_printf(
        mon,
        "remaining: %" PRIu64 " of %" PRIu64 " KiB\n"
        "image: %" PRIu64 " KiB\n"
        "pages: %" PRIu64 " stored, %" PRIu64 " duplicate, %" PRIu64 " free\n",
        info->remaining >> 10, info->total >> 10, info->image_bytes >> 10,
        info->stored_pages, info->duplicate_pages, info->free_pages);
    if (info->error) {
        monitor_printf(mon, "missing: %" PRIu64 " pages: %s\n",
                       info->missing_pages, info->error);
    }
    if (info->has_ordered) {
        monitor_printf(mon, "order: %s\n",
                       info->ordered ? "page tables" : "physical");
    }
    if (info->live) {
        monitor_printf(mon, "live: at most %" PRIu64 " KiB buffered\n",
                       info->buffer_peak >> 10);
    }
    if (info->untraced_reason) {
        monitor_printf(mon, "not traced and not live: %s\n",
                       info->untraced_reason);
    } else if (info->traced_faults) {
        monitor_printf(mon,
                       "traced: %" PRIu64 " faults, %" PRIu64 " from vCPUs\n",
                       info->traced_faults, info->vcpu_faults);
    }
    if (info->free_pages_reason) {
        monitor_printf(mon, "free pages kept: %s\n", info->free_pages_reason);
    }
    if (info->eager_reason) {
        monitor_printf(mon, "load: eager, because %s\n", info->eager_reason);
    } else if (info->lazy) {
        monitor_printf(mon,
                       "load: lazy, image %s\n"
                       "faults: %" PRIu64 ", of which %" PRIu64 " to disk\n",
                       !info->needs_image ? "released"
                       : info->leased     ? "in use under a lease"
                                          : "in use without a lease",
                       info->faults, info->disk_faults);
    }
}
