/*
 * The status of the last save or restore, which query-halite returns
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_REPORT_H
#define HALITE_QEMU_REPORT_H

#include "image/progress.h"
#include "qapi/qapi-types-halite.h"

/* The BQL protects all fields but @progress, which is atomic. */
typedef struct HaliteReport {
    HaliteStatus status;
    HaliteProgress progress;
    bool is_restore, lazy, leased, ordered, live;
    char *eager_reason, *free_pages_reason, *untraced_reason;
} HaliteReport;

extern HaliteReport halite_report;

/* With the BQL held: clear the report for a new operation. */
void halite_report_reset(HaliteStatus status);

#endif
