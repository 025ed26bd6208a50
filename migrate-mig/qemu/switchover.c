/*
 * Decide when to switch over, and send the final round
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <math.h>
#include "migrate-mig/qemu/hooks.h"
#include "migrate-mig/qemu/precopy.h"
#include "migrate-mig/qemu/trace.h"
#include "migration/migration.h"
#include "migration/options.h"
#include "migration/qemu-file.h"
#include "qapi/error.h"
#include "qemu/units.h"
#include "system/runstate.h"

#define ESTIMATED_DEVICE_STATE_SIZE (128 * KiB)
#define MAX_PENDING_FRAMES 4
#define MAX_OVERRUN_SECONDS 1       /* beyond downtime-limit */
#define FINAL_ROUND_SIZE_FACTOR 1.3 /* it compresses at a lower level */

double hmig_save_get_rate(void)
{
    return hmig_sender_get_status(hmig_outgoing->sender).rate;
}

double hmig_save_get_page_cost(void)
{
    return hmig_sender_get_status(hmig_outgoing->sender).dirty_page_bytes;
}

/*
 * An estimate below the threshold makes QEMU ask for the exact figure, which
 * starts a new round.  Allow that only when the send queue is nearly empty.
 * Otherwise the most frequently written pages would be sent again while their
 * previous versions are still queued.
 */
uint64_t hmig_save_estimate_pending(void)
{
    HmigOutgoing *outgoing = hmig_outgoing;
    HmigStatus status = hmig_sender_get_status(outgoing->sender);
    uint64_t threshold = migrate_get_current()->threshold_size;

    if (outgoing->phase == HMIG_PHASE_BULK ||
        !hmig_precopy_is_round_acknowledged(outgoing) ||
        status.backlog_bytes > threshold / 8.0 + 1 ||
        status.pending_frame_count > MAX_PENDING_FRAMES) {
        return threshold + 1 + status.backlog_bytes;
    }
    /* Start no rounds while the threshold has yet to be computed. */
    return runstate_is_running() && !threshold && !migrate_get_current()->mbps;
}

/*
 * Start a round, and return the expected downtime as bytes at the link's rate.
 * QEMU switches over if that is at most its threshold.
 */
uint64_t hmig_save_compute_pending(void)
{
    HmigOutgoing *outgoing = hmig_outgoing;
    HmigStatus status = hmig_sender_get_status(outgoing->sender);
    double threshold = migrate_get_current()->threshold_size;
    double fixed_cost =
        ESTIMATED_DEVICE_STATE_SIZE + status.rate * status.rtt_s;
    /* Decoding a page takes about as long as encoding it. */
    double page_cost = FINAL_ROUND_SIZE_FACTOR * status.dirty_page_bytes +
                       2 * status.dirty_page_encode_s * status.rate;
    uint64_t page_count, total_cost;

    hmig_page_selector_begin_round(&outgoing->page_selector);
    page_count = hmig_page_selector_count_pending(&outgoing->page_selector);
    /* No further round would reduce the fixed cost, so cap it. */
    total_cost = ceil(1 + MIN(fixed_cost, threshold * 5 / 6) +
                      status.backlog_bytes + page_cost * page_count);
    trace_halite_mig_switchover_estimate(page_count, page_cost, fixed_cost,
                                         status.backlog_bytes, total_cost,
                                         threshold);
    /*
     * Like stock QEMU, switch over at a threshold of 0 if no page is dirty and
     * either the guest is stopped or downtime-limit is 0.
     */
    return page_count || (runstate_is_running() && migrate_downtime_limit())
               ? total_cost
               : 0;
}

/*
 * If the stopped guest's free lists cannot be read, all @skipped_count pages
 * must be sent now.  That can take minutes, so fail the migration instead, and
 * let the guest resume on the source.
 */
static void check_final_scan(HmigOutgoing *outgoing, QEMUFile *file,
                             uint64_t skipped_count)
{
    const char *scan_failure = outgoing->page_selector.scan_failure;
    double downtime_s =
        skipped_count * HMIG_ESTIMATED_PAGE_BYTES / hmig_save_get_rate();
    Error *err = NULL;

    if (scan_failure &&
        migrate_get_current()->vm_old_state == RUN_STATE_RUNNING &&
        downtime_s > migrate_downtime_limit() / 1000.0 + MAX_OVERRUN_SECONDS) {
        trace_halite_mig_switchover_abort(skipped_count, scan_failure);
        error_setg(&err,
                   "The guest's free pages are no longer known (%s), and "
                   "sending them would stop it for %.0f seconds, with a "
                   "downtime-limit of %" PRIu64 " ms: migrate again",
                   scan_failure, downtime_s, migrate_downtime_limit());
        qemu_file_set_error_obj(file, -EAGAIN, err);
        hmig_page_selector_disable_free_pages();
    }
}

int hmig_save_complete(QEMUFile *file)
{
    HmigOutgoing *outgoing = hmig_outgoing;
    uint64_t skipped_count =
        hmig_page_selector_count_skipped(&outgoing->page_selector);
    int ret;

    /* hmig_save_estimate_pending() prevents a switchover in the bulk phase. */
    assert(outgoing->phase == HMIG_PHASE_ITERATIVE);
    outgoing->watchdog = hmig_watchdog_new(outgoing->sender);
    outgoing->sent_bytes_at_stop =
        hmig_sender_get_status(outgoing->sender).sent_bytes;
    trace_halite_mig_switchover_begin(outgoing->sent_bytes_at_stop,
                                      skipped_count);
    hmig_precopy_set_phase(outgoing, HMIG_PHASE_FINAL);
    hmig_sender_set_rate_limit(outgoing->sender, 0);
    hmig_page_selector_begin_round(&outgoing->page_selector);
    check_final_scan(outgoing, file, skipped_count);
    hmig_precopy_finish_blocking(outgoing, file);
    hmig_watchdog_begin_device_state(outgoing->watchdog);
    ret = hmig_precopy_get_error(file);
    trace_halite_mig_switchover_ram_sent(ret);
    return ret;
}

/*
 * Until the stream ends, a failure lets the guest resume on the source.  So
 * first wait for an acknowledgement of data that was sent after the stop.  That
 * round trip overlaps with the final round and the device state.
 */
bool hmig_save_commit(QEMUFile *file, Error **errp)
{
    HmigOutgoing *outgoing = hmig_outgoing;
    int ret;

    qemu_fflush(file);
    while (!hmig_precopy_get_error(file) &&
           hmig_sender_get_status(outgoing->sender).received_bytes <=
               outgoing->sent_bytes_at_stop) {
        hmig_sender_wait(outgoing->sender, HMIG_SENDER_POLL_INTERVAL_MS);
    }
    ret = hmig_precopy_get_error(file)
              ?: (hmig_watchdog_commit(outgoing->watchdog) ? 0 : -ETIMEDOUT);
    trace_halite_mig_switchover_commit(ret);
    if (ret) {
        qemu_file_set_error(file, ret);
        qemu_file_get_error_obj(file, errp);
    }
    return !ret;
}
