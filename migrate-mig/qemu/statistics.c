/*
 * The statistics of an outgoing migration by MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "migrate-mig/qemu/statistics.h"
#include "migration/migration-stats.h"
#include "qapi/clone-visitor.h"
#include "qapi/qapi-visit-migration.h"
#include "qapi/util.h"

QEMU_BUILD_BUG_ON(HMIG_PAGE_TYPE__MAX != (int)HMIG_PAGE_KIND_COUNT ||
                  HMIG_PAGE_TYPE_FREE != (int)HMIG_PAGE_KIND_FREE ||
                  HMIG_PAGE_TYPE_IMAGE != (int)HMIG_PAGE_KIND_IMAGE);

static HmigInfo *final_info;

void hmig_statistics_update_counters(HmigOutgoing *outgoing)
{
    HmigStatus status = hmig_sender_get_status(outgoing->sender);
    uint64_t page_count = 0;

    for (int type = HMIG_PAGE_KIND_DUPLICATE; type < HMIG_PAGE_KIND_COUNT;
         type++) {
        page_count += status.page_counts[type];
    }
    qatomic_set(&mig_stats.zero_pages, status.page_counts[HMIG_PAGE_KIND_ZERO]);
    qatomic_set(&mig_stats.normal_pages, page_count);
}

HmigInfo *hmig_statistics_get_info(HmigOutgoing *outgoing)
{
    HmigStatus status = hmig_sender_get_status(outgoing->sender);
    HmigInfo *info = g_new(HmigInfo, 1);

    *info = (HmigInfo){
        .active = true,
        .has_types = true,
        .has_rejected_pages = true,
        .rejected_pages = status.rejected_page_count,
        .has_scanned_bytes = true,
        .scanned_bytes = hmig_search_get_scanned_bytes(outgoing->search),
        .has_stock_bytes = true,
        .stock_bytes =
            hmig_get_stock_bytes(status.page_counts[HMIG_PAGE_KIND_ZERO], 0),
        .has_history_size = true,
        .history_size = outgoing->limits.history_size,
        .has_level = true,
        .level = status.level,
        .has_link_rate = true,
        .link_rate = status.rate,
        .free_pages_reason = g_strdup(outgoing->page_selector.scan_failure),
    };
    /* Stock QEMU also skips the pages that the balloon reports as free. */
    status.page_counts[HMIG_PAGE_KIND_FREE] =
        hmig_page_selector_count_skipped(&outgoing->page_selector);
    for (int type = HMIG_PAGE_KIND_FREE; type < HMIG_PAGE_KIND_COUNT; type++) {
        info->stock_bytes += hmig_get_stock_bytes(0, status.page_counts[type]);
    }
    status.page_counts[HMIG_PAGE_KIND_FREE] =
        hmig_page_selector_count_free(&outgoing->page_selector);
    for (int type = HMIG_PAGE_KIND_COUNT - 1; type >= 0; type--) {
        HmigPageStats stats = { type, status.page_counts[type],
                                status.compressed_sizes[type] };

        QAPI_LIST_PREPEND(info->types, g_memdup2(&stats, sizeof(stats)));
    }
    return info;
}

void hmig_statistics_store_final(HmigOutgoing *outgoing)
{
    hmig_statistics_discard_final();
    final_info = hmig_statistics_get_info(outgoing);
}

HmigInfo *hmig_statistics_get_final(void)
{
    return QAPI_CLONE(HmigInfo, final_info);
}

void hmig_statistics_discard_final(void)
{
    g_clear_pointer(&final_info, qapi_free_HmigInfo);
}
