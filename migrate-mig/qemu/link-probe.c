/*
 * Measure whether the link is faster than MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <float.h>
#include "migrate-mig/qemu/link-probe.h"
#include "migrate-mig/qemu/trace.h"
#include "migration/migration.h"
#include "migration/options.h"
#include "migration/savevm.h"
#include "qemu/units.h"

#define FAST_LINK_RATE 1e9 /* bytes per second, above the decoder's */
#define PACKAGE_SIZE (64 * KiB)
#define MAX_BURST_SIZE (4 * MiB)
#define MAX_BURST_SECONDS 0.01
/* Repeat the largest burst, since TCP's window and the buffers must grow. */
#define MAX_ATTEMPTS 3

/* Any QEMU accepts a packaged command of zeros: its first byte is EOF. */
static double measure_burst_seconds(QEMUFile *file, HmigPingFn *ping,
                                    size_t size, Error **errp)
{
    g_autofree uint8_t *zeros = g_malloc0(PACKAGE_SIZE);
    int64_t start_us = g_get_monotonic_time();

    for (size_t sent_size = 0; sent_size < size; sent_size += PACKAGE_SIZE) {
        qemu_savevm_send_packaged(file, zeros, PACKAGE_SIZE);
    }
    return ping(file, errp) ? (g_get_monotonic_time() - start_us) / 1e6
                            : DBL_MAX;
}

/* The first slow burst ends the probe, which bounds its cost on a slow link. */
bool hmig_probe_is_link_faster(QEMUFile *file, HmigPingFn *ping, Error **errp)
{
    uint64_t max_bandwidth = migrate_max_bandwidth();
    size_t size = PACKAGE_SIZE;

    /* The first ping waits until the destination is ready. */
    if ((max_bandwidth && max_bandwidth < FAST_LINK_RATE) ||
        (migrate_multifd() && migrate_multifd_compression()) ||
        !ping(file, errp)) {
        return false;
    }
    for (int attempt_count = 0; attempt_count < MAX_ATTEMPTS;
         size = MIN(4 * size, MAX_BURST_SIZE)) {
        double elapsed_s = measure_burst_seconds(file, ping, size, errp);

        trace_halite_mig_probe_burst(
            size, elapsed_s == DBL_MAX ? -1 : elapsed_s * 1e6);
        if (elapsed_s > MAX_BURST_SECONDS) {
            break;
        }
        if (size == MAX_BURST_SIZE && size / elapsed_s > FAST_LINK_RATE) {
            return true;
        }
        attempt_count += size == MAX_BURST_SIZE;
    }
    return false;
}
