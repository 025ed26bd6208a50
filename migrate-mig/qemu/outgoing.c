/*
 * Set up and clean up the source of a migration by MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "guestmem/qemu/ram-usage.h"
#include "migrate-mig/qemu/handshake.h"
#include "migrate-mig/qemu/link-probe.h"
#include "migrate-mig/qemu/options.h"
#include "migrate-mig/qemu/outgoing.h"
#include "migrate-mig/qemu/statistics.h"
#include "migrate-mig/qemu/trace.h"
#include "migration/qemu-file.h"
#include "migration/savevm.h"
#include "qemu/lockable.h"
#include "qemu/main-loop.h"
#include "qemu/units.h"

#define FETCH_TIMEOUT_MS 1000 /* for one chunk's history prefill */

HmigOutgoing *hmig_outgoing;

/* Keeps @hmig_outgoing valid for the threads that do not hold the BQL. */
static QemuMutex outgoing_lock;

static void __attribute__((constructor)) init_outgoing_lock(void)
{
    qemu_mutex_init(&outgoing_lock);
}

bool hmig_save_is_active(void)
{
    return qatomic_read(&hmig_outgoing);
}

bool hmig_save_handle_reply(const void *data, size_t size, Error **errp)
{
    GError *error = NULL;

    QEMU_LOCK_GUARD(&outgoing_lock);
    if (!hmig_outgoing) {
        return hmig_handshake_handle_reply(data, size, errp);
    }
    hmig_sender_handle_reply(hmig_outgoing->sender, data, size, &error);
    return !error || halite_propagate_gerror(errp, error);
}

void hmig_save_handle_free_hint(RAMBlock *block, size_t first_page,
                                size_t page_count)
{
    const GuestmemRegion *region;

    QEMU_LOCK_GUARD(&outgoing_lock);
    region = hmig_outgoing ? guestmem_ram_map_find_by_block(
                                 hmig_outgoing->reference_set->ram_map, block)
                           : NULL;
    if (region && first_page + page_count <= region->page_count) {
        hmig_page_selector_add_free_hint(&hmig_outgoing->page_selector,
                                         region->first_page + first_page,
                                         page_count);
    }
}

/* With the BQL held.  Does not wait for pending reads of disks or images. */
static void free_outgoing(HmigOutgoing *outgoing)
{
    g_clear_pointer(&outgoing->watchdog, hmig_watchdog_free);
    g_clear_pointer(&outgoing->sender, hmig_sender_free);
    g_clear_pointer(&outgoing->search, hmig_search_release);
    hmig_page_selector_clear(&outgoing->page_selector);
    hmig_reference_set_unref(outgoing->reference_set);
    halite_budget_release(&outgoing->reservation);
    g_free(outgoing);
}

static unsigned get_enabled_techniques(void)
{
    return HMIG_USE_REFERENCES |
           (hmig_uses_feature(HMIG_FEATURE_GROUPING) ? HMIG_USE_STRIDES : 0) |
           (hmig_uses_feature(HMIG_FEATURE_PRIMER) ? HMIG_USE_PREFILL : 0) |
           (hmig_uses_feature(HMIG_FEATURE_DELTA) ? HMIG_USE_DELTA : 0) |
           (hmig_uses_feature(HMIG_FEATURE_HISTORY)
                ? HMIG_USE_HISTORY | HMIG_USE_MATCHES
                : 0);
}

/* Always return false, so that the negotiation ends. */
static bool fall_back_for_memory(const char *side, const char *cause,
                                 Error **errp)
{
    g_autofree char *reason =
        g_strdup_printf("the %s's memory budget (%s)", side, cause);

    trace_halite_mig_outgoing_no_memory(side, cause);
    BQL_LOCK_GUARD();
    hmig_fall_back(reason, errp);
    return false;
}

/* Must precede the handshake: after accepting, a destination requires MiG. */
static bool reserve_minimum_memory(HmigOutgoing *outgoing, Error **errp)
{
    GuestmemRamMap *ram_map = outgoing->reference_set->ram_map;
    g_autoptr(GError) error = NULL;

    BQL_LOCK_GUARD();
    if (!hmig_ram_map_add_local_blocks(ram_map, errp)) {
        return false;
    }
    outgoing->limits =
        hmig_get_preferred_limits(HMIG_SIDE_SOURCE, ram_map->end_page);
    return halite_budget_reserve(
               &outgoing->reservation,
               hmig_limits_get_min_memory_size(&outgoing->limits), "MiG",
               &error) ||
           fall_back_for_memory("source", error->message, errp);
}

/* Return true if the destination accepts. */
static bool request_offers(HmigOutgoing *outgoing, QEMUFile *file,
                           HmigHandshakeResponse *response, Error **errp)
{
    GuestmemRamUsage usage =
        guestmem_ram_map_get_usage(outgoing->reference_set->ram_map);

    qemu_savevm_send_ping(file,
                          HMIG_PING_RESIDENT +
                              (usage.resident_size + usage.hugetlb_size) / MiB);
    if (!hmig_handshake_request_offers(file, response, errp)) {
        return false;
    }
    trace_halite_mig_outgoing_response(response->offer_count,
                                       response->history_size,
                                       response->refusal_reason);
    if (*response->refusal_reason && !response->history_size) {
        return fall_back_for_memory("destination", response->refusal_reason,
                                    errp);
    }
    if (!response->history_size) {
        BQL_LOCK_GUARD();
        hmig_fall_back("a destination that does not have it on", errp);
    }
    return response->history_size;
}

static void add_images(HmigReferenceSet *set)
{
    g_autofree char *path = NULL;

    bql_lock();
    path = hmig_get_references_path();
    bql_unlock();
    if (path) {
        hmig_reference_set_add_images_blocking(set, path);
    }
}

static bool start_sender(HmigOutgoing *outgoing,
                         const HmigHandshakeResponse *response, Error **errp)
{
    HmigLimits *limits = &outgoing->limits;
    GError *error = NULL;
    HmigSenderConfig config;
    HmigGuest guest;

    BQL_LOCK_GUARD();
    hmig_reference_set_add_disks(outgoing->reference_set);
    hmig_reference_set_match_offers(outgoing->reference_set, response->offers,
                                    response->offer_count);
    guest = hmig_reference_set_get_guest(outgoing->reference_set);
    hmig_page_selector_init(&outgoing->page_selector,
                            outgoing->reference_set->ram_map, &guest);
    outgoing->start_us = outgoing->keepalive_us = g_get_monotonic_time();
    outgoing->search = hmig_search_start(outgoing->reference_set, errp);
    if (!outgoing->search) {
        return false;
    }
    limits->history_size = MIN(limits->history_size, response->history_size);
    hmig_limits_reserve_optional(limits, &outgoing->reservation);
    config = (HmigSenderConfig){
        .guest = guest,
        .catalog = hmig_search_get_catalog(outgoing->search),
        .limits = *limits,
        .techniques = get_enabled_techniques(),
        .level = migrate_get_current()->parameters.mig_level,
        .rtt_s = response->rtt_s,
    };
    outgoing->sender = hmig_sender_new(&config, &error);
    if (error) {
        return halite_propagate_gerror(errp, error);
    }
    trace_halite_mig_outgoing_start(guest.page_count, limits->history_size,
                                    config.techniques,
                                    outgoing->reservation.size);
    WITH_QEMU_LOCK_GUARD(&outgoing_lock) {
        qatomic_set(&hmig_outgoing, outgoing);
    }
    return true;
}

static void negotiate_with_destination(QEMUFile *file, Error **errp)
{
    HmigOutgoing *outgoing;
    HmigHandshakeResponse response;

    if (hmig_is_optional() &&
        hmig_probe_is_link_faster(file, hmig_handshake_ping, errp)) {
        BQL_LOCK_GUARD();
        hmig_fall_back("a link that is faster than it", &error_abort);
        return;
    }
    outgoing = g_new0(HmigOutgoing, 1);
    outgoing->reference_set = hmig_reference_set_new(FETCH_TIMEOUT_MS);
    if (!*errp && reserve_minimum_memory(outgoing, errp) &&
        request_offers(outgoing, file, &response, errp)) {
        add_images(outgoing->reference_set);
        if (start_sender(outgoing, &response, errp)) {
            return;
        }
    }
    BQL_LOCK_GUARD();
    free_outgoing(outgoing);
}

bool hmig_save_negotiate(QEMUFile *file)
{
    Error *err = NULL;

    if (hmig_is_selected()) {
        negotiate_with_destination(file, &err);
    }
    if (err) {
        halite_migration_fail(err);
        return false;
    }
    return true;
}

void hmig_save_cleanup(void)
{
    HmigOutgoing *outgoing = hmig_outgoing;

    if (outgoing) {
        trace_halite_mig_outgoing_cleanup();
        hmig_statistics_store_final(outgoing);
        WITH_QEMU_LOCK_GUARD(&outgoing_lock) {
            qatomic_set(&hmig_outgoing, NULL);
        }
        free_outgoing(outgoing);
    }
}
