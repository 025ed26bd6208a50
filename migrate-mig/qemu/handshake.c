/*
 * The source's requests to the destination before MiG's stream begins
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "migrate-mig/qemu/handshake.h"
#include "migrate-mig/qemu/hooks.h"
#include "migrate-mig/qemu/trace.h"
#include "migration/qemu-file.h"
#include "migration/savevm.h"
#include "qemu/lockable.h"

#define PONG_TIMEOUT_SECONDS 20
#define POLL_INTERVAL_MS 20
#define PLAIN_PING 0x4d6947ff /* the destination only echoes it */

/* @lock protects the other variables. */
static QemuMutex lock;
static QemuCond pong_received;
static bool is_ping_pending;
static HmigHandshakeResponse pending_response;

static void __attribute__((constructor)) init_lock(void)
{
    qemu_mutex_init(&lock);
    qemu_cond_init(&pong_received);
}

static bool add_to_response(HmigHandshakeResponse *response,
                            const HmigReply *reply, size_t size)
{
    if (size == HMIG_REPLY_SIZE(offer) && reply->type == HMIG_REPLY_OFFER &&
        response->offer_count < HMIG_REFERENCE_SOURCES_MAX) {
        response->offers[response->offer_count++] = reply->offer;
        return true;
    }
    if (size == HMIG_REPLY_SIZE(count) && reply->type == HMIG_REPLY_ACCEPT &&
        reply->count >= HMIG_HISTORY_MIN) {
        response->history_size = reply->count;
        return true;
    }
    if (size && reply->type == HMIG_REPLY_FAILED) {
        g_autofree char *message = hmig_reply_get_message(reply, size);

        g_strlcpy(response->refusal_reason, message,
                  sizeof(response->refusal_reason));
        return true;
    }
    return false;
}

bool hmig_handshake_handle_reply(const HmigReply *reply, size_t size,
                                 Error **errp)
{
    QEMU_LOCK_GUARD(&lock);
    if (is_ping_pending && !add_to_response(&pending_response, reply, size)) {
        error_setg(errp,
                   "the destination's answer to MiG is damaged: invalid reply "
                   "of type %d and %zu bytes, after %u offers",
                   size ? reply->type : -1, size, pending_response.offer_count);
        return false;
    }
    return true;
}

void hmig_save_handle_pong(uint32_t value)
{
    QEMU_LOCK_GUARD(&lock);
    if (value == HMIG_PING || value == PLAIN_PING) {
        is_ping_pending = false;
        qemu_cond_signal(&pong_received);
    }
}

static bool ping_and_wait(QEMUFile *file, uint32_t value,
                          HmigHandshakeResponse *response, Error **errp)
{
    MigrationState *state = migrate_get_current();
    int64_t start_us = g_get_monotonic_time(), elapsed_us;
    int64_t deadline_us = start_us + PONG_TIMEOUT_SECONDS * G_USEC_PER_SEC;

    WITH_QEMU_LOCK_GUARD(&lock) {
        is_ping_pending = true;
        pending_response = (HmigHandshakeResponse){ 0 };
    }
    qemu_savevm_send_ping(file, value);

    QEMU_LOCK_GUARD(&lock);
    while (is_ping_pending && g_get_monotonic_time() < deadline_us &&
           !migrate_has_error(state) && !qemu_file_get_error(file)) {
        qemu_cond_timedwait(&pong_received, &lock, POLL_INTERVAL_MS);
    }
    elapsed_us = g_get_monotonic_time() - start_us;
    trace_halite_mig_handshake_ping(value, !is_ping_pending, elapsed_us);
    *response = pending_response;
    response->rtt_s = elapsed_us / 1e6;
    if (is_ping_pending) {
        error_setg(errp,
                   "The destination does not answer, and MiG needs a "
                   "two-way connection to a QEMU (no pong after %.1f seconds)",
                   response->rtt_s);
    }
    return !is_ping_pending;
}

bool hmig_handshake_request_offers(QEMUFile *file,
                                   HmigHandshakeResponse *response,
                                   Error **errp)
{
    return ping_and_wait(file, HMIG_PING, response, errp);
}

bool hmig_handshake_ping(QEMUFile *file, Error **errp)
{
    HmigHandshakeResponse unused;

    return ping_and_wait(file, PLAIN_PING, &unused, errp);
}
