/*
 * The migration thread's pre-copy rounds over RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "migrate-mig/qemu/hooks.h"
#include "migrate-mig/qemu/precopy.h"
#include "migrate-mig/qemu/statistics.h"
#include "migrate-mig/qemu/trace.h"
#include "migration/migration-stats.h"
#include "migration/migration.h"
#include "migration/multifd.h"
#include "migration/options.h"
#include "migration/qemu-file.h"
#include "migration/ram.h"
#include "qapi/error.h"

#define ITERATION_US 50000
#define LINK_MEASUREMENT_SECONDS 0.15
#define BUSY_BACKLOG_SECONDS 0.3 /* with more queued, CPU time is available */
#define KEEPALIVE_INTERVAL_US 1000000

/* The return path's thread sets the migration's error, but not @file's. */
int hmig_precopy_get_error(QEMUFile *file)
{
    return qemu_file_get_error(file)
               ?: (migrate_has_error(migrate_get_current()) ? -EIO : 0);
}

/* A DIMM that the guest ejects before RAM's setup gets no dirty bitmap. */
static bool check_dirty_bitmaps(const GuestmemRamMap *ram_map, QEMUFile *file)
{
    Error *err = NULL;

    GUESTMEM_FOREACH_REGION(region, ram_map) {
        if (!guestmem_region_get_block(region)->bmap) {
            error_setg(&err, "RAM block '%s' was unplugged during MiG's setup",
                       region->name);
            qemu_file_set_error_obj(file, -EAGAIN, err);
            return false;
        }
    }
    return true;
}

static void begin_first_round(HmigOutgoing *outgoing, QEMUFile *file)
{
    if (!outgoing->has_begun &&
        check_dirty_bitmaps(outgoing->reference_set->ram_map, file)) {
        outgoing->has_begun = true;
        qemu_put_be64(file, RAM_SAVE_FLAG_MIG);
        hmig_ram_map_save(outgoing->reference_set->ram_map, file);
        hmig_page_selector_begin_round(&outgoing->page_selector);
        outgoing->candidate_page_count = hmig_page_selector_estimate_nonzero(
            &outgoing->page_selector, HMIG_GROUP_FILES,
            hmig_reference_set_get_guest(outgoing->reference_set).image_mask
                ? HMIG_GROUP_PROCESSES
                : HMIG_GROUP_FILES);
        trace_halite_mig_precopy_begin(outgoing->candidate_page_count);
    }
}

void hmig_precopy_set_phase(HmigOutgoing *outgoing, HmigPhase phase)
{
    trace_halite_mig_precopy_set_phase(
        phase, (g_get_monotonic_time() - outgoing->start_us) / 1000);
    outgoing->phase = phase;
    hmig_sender_set_phase(outgoing->sender, phase);
    hmig_search_stop(outgoing->search);
}

static void put_fragment(QEMUFile *file, const uint8_t *fragment, size_t size)
{
    qemu_put_be64(file, RAM_SAVE_FLAG_MIG);
    qemu_put_be32(file, size);
    qemu_put_buffer_async(file, fragment, size, false);
    qemu_fflush(file);
    ram_transferred_add(HMIG_FRAGMENT_HEADER_SIZE + size);
}

/* Return whether a fragment was ready. */
static bool write_next_fragment(HmigOutgoing *outgoing, QEMUFile *file)
{
    const uint8_t *fragment;
    size_t size = hmig_sender_get_fragment(outgoing->sender, &fragment);

    if (size) {
        put_fragment(file, fragment, size);
    }
    return size;
}

/*
 * multifd's channels carry no pages, but the switchover synchronises them.  A
 * NAT or a firewall would drop their idle connections before that.
 */
static void keep_multifd_alive(HmigOutgoing *outgoing, QEMUFile *file)
{
    int64_t now_us = g_get_monotonic_time();

    if (multifd_ram_sync_per_round() &&
        now_us - outgoing->keepalive_us > KEEPALIVE_INTERVAL_US) {
        outgoing->keepalive_us = now_us;
        trace_halite_mig_precopy_keepalive();
        if (multifd_ram_flush_and_sync(file) < 0) {
            qemu_file_set_error(file, -EIO);
        }
    }
}

/* A third of the transfer time that the search could save, plus 1 s on a WAN */
static double get_search_timeout_s(const HmigOutgoing *outgoing,
                                   const HmigStatus *status)
{
    double transfer_time_s = outgoing->candidate_page_count *
                             HMIG_ESTIMATED_PAGE_BYTES / status->rate;

    return transfer_time_s / 3 + (status->link_class == HMIG_LINK_CLASS_WAN);
}

static bool should_wait_for_search(HmigOutgoing *outgoing,
                                   const HmigStatus *status)
{
    double elapsed_s = (g_get_monotonic_time() - outgoing->start_us) / 1e6;
    bool is_needed = outgoing->page_selector.group >= HMIG_GROUP_FILES;
    bool should_wait;

    /* The search's load would distort the first measurements of the link. */
    if (status->is_link_measured || is_needed ||
        elapsed_s > LINK_MEASUREMENT_SECONDS) {
        hmig_search_set_link_class(outgoing->search, status->link_class);
    }
    should_wait = is_needed && outgoing->phase == HMIG_PHASE_BULK &&
                  status->is_link_measured &&
                  status->link_class != HMIG_LINK_CLASS_FABRIC &&
                  !hmig_search_is_done(outgoing->search) &&
                  elapsed_s < get_search_timeout_s(outgoing, status);
    if (should_wait != outgoing->is_waiting_for_search) {
        outgoing->is_waiting_for_search = should_wait;
        trace_halite_mig_precopy_wait_for_search(should_wait);
    }
    return should_wait;
}

/* Return false if there is nothing to do until the sender makes progress. */
static bool encode_next_chunk(HmigOutgoing *outgoing)
{
    HmigStatus status = hmig_sender_get_status(outgoing->sender);
    uint32_t pages[HMIG_CHUNK_PAGES];
    size_t page_count;

    if (!hmig_sender_has_capacity(outgoing->sender)) {
        return false;
    }
    if (hmig_sender_retry_rejected(outgoing->sender)) {
        return true;
    }
    if (hmig_page_selector_is_round_complete(&outgoing->page_selector) ||
        should_wait_for_search(outgoing, &status)) {
        hmig_sender_flush(outgoing->sender);
        return false;
    }
    if (status.link_class == HMIG_LINK_CLASS_WAN) {
        hmig_page_selector_order_processes(&outgoing->page_selector);
    }
    page_count = hmig_page_selector_take_pages(
        &outgoing->page_selector, pages,
        status.backlog_bytes > BUSY_BACKLOG_SECONDS * status.rate);
    if (page_count) {
        hmig_sender_add_pages(outgoing->sender, pages, page_count);
    }
    return true;
}

bool hmig_precopy_is_round_acknowledged(HmigOutgoing *outgoing)
{
    return hmig_page_selector_is_round_complete(&outgoing->page_selector) &&
           hmig_sender_is_acknowledged(outgoing->sender);
}

int hmig_save_iterate(QEMUFile *file)
{
    HmigOutgoing *outgoing = hmig_outgoing;
    int64_t deadline_us = g_get_monotonic_time() + ITERATION_US;

    begin_first_round(outgoing, file);
    keep_multifd_alive(outgoing, file);
    hmig_sender_set_rate_limit(outgoing->sender, migrate_max_bandwidth());
    while (!hmig_precopy_get_error(file) && !migration_rate_exceeded(file) &&
           g_get_monotonic_time() < deadline_us) {
        if (!write_next_fragment(outgoing, file) &&
            !encode_next_chunk(outgoing)) {
            hmig_sender_wait(outgoing->sender, HMIG_SENDER_POLL_INTERVAL_MS);
            if (hmig_page_selector_is_round_complete(
                    &outgoing->page_selector)) {
                break;
            }
        }
    }
    if (outgoing->phase == HMIG_PHASE_BULK &&
        hmig_precopy_is_round_acknowledged(outgoing)) {
        hmig_precopy_set_phase(outgoing, HMIG_PHASE_ITERATIVE);
    }
    hmig_statistics_update_counters(outgoing);
    return hmig_precopy_get_error(file);
}

static bool is_sender_drained(HmigOutgoing *outgoing)
{
    return hmig_sender_is_drained(outgoing->sender);
}

/* If the link stalls, the watchdog fails the migration and so ends the loop. */
static void send_until(HmigOutgoing *outgoing, QEMUFile *file,
                       bool (*is_done)(HmigOutgoing *))
{
    while (!hmig_precopy_get_error(file) && !is_done(outgoing)) {
        keep_multifd_alive(outgoing, file);
        if (!write_next_fragment(outgoing, file) &&
            !encode_next_chunk(outgoing)) {
            hmig_sender_wait(outgoing->sender, HMIG_SENDER_POLL_INTERVAL_MS);
        }
    }
}

void hmig_precopy_finish_blocking(HmigOutgoing *outgoing, QEMUFile *file)
{
    send_until(outgoing, file, hmig_precopy_is_round_acknowledged);
    if (!hmig_precopy_get_error(file)) {
        hmig_sender_end(outgoing->sender);
        send_until(outgoing, file, is_sender_drained);
        put_fragment(file, NULL, 0);
    }
    hmig_statistics_update_counters(outgoing);
}
