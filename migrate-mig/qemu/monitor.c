/*
 * MiG's part of query-migrate and info migrate
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "migrate-mig/qemu/options.h"
#include "migrate-mig/qemu/outgoing.h"
#include "migrate-mig/qemu/statistics.h"
#include "monitor/monitor.h"
#include "qemu/units.h"

void hmig_reset_state(void)
{
    hmig_reset_selection();
    hmig_statistics_discard_final();
}

HmigInfo *hmig_get_info(void)
{
    if (hmig_outgoing) {
        return hmig_statistics_get_info(hmig_outgoing);
    }
    if (hmig_get_fallback_reason()) {
        HmigInfo info = { .reason = g_strdup(hmig_get_fallback_reason()) };

        return g_memdup2(&info, sizeof(info));
    }
    return hmig_statistics_get_final();
}

void hmig_print_info(Monitor *mon, const HmigInfo *info)
{
    if (!info->active) {
        monitor_printf(mon, "mig: off (%s)\n", info->reason);
        return;
    }
    for (const HmigPageStatsList *entry = info->types; entry;
         entry = entry->next) {
        monitor_printf(mon, "mig %s: %" PRIu64 " pages, %" PRIu64 " kbytes\n",
                       HmigPageType_str(entry->value->type),
                       entry->value->pages, entry->value->bytes / KiB);
    }
    monitor_printf(mon, "mig rejected: %" PRIu64 " pages\n",
                   info->rejected_pages);
    monitor_printf(mon, "mig scanned: %" PRIu64 " kbytes\n",
                   info->scanned_bytes / KiB);
    monitor_printf(mon, "mig stock stream: %" PRIu64 " kbytes\n",
                   info->stock_bytes / KiB);
    monitor_printf(mon, "mig history size: %" PRIu64 " kbytes\n",
                   info->history_size / KiB);
    monitor_printf(mon, "mig level: %" PRId64 "\n", info->level);
    monitor_printf(mon, "mig link rate: %0.2f mbps\n",
                   info->link_rate * 8 / 1e6);
    if (info->free_pages_reason) {
        monitor_printf(mon, "mig free pages not found: %s\n",
                       info->free_pages_reason);
    }
}
