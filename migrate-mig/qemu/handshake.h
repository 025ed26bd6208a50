/*
 * The source's requests to the destination before MiG's stream begins
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_HANDSHAKE_H
#define MIGRATE_MIG_QEMU_HANDSHAKE_H

#include "migrate-mig/format.h"

/* What the destination has sent between a ping and its pong. */
typedef struct HmigHandshakeResponse {
    HmigOffer offers[HMIG_REFERENCE_SOURCES_MAX];
    unsigned offer_count;
    uint64_t history_size;               /* 0 unless it has accepted MiG */
    char refusal_reason[HMIG_REPLY_MAX]; /* empty unless it has given one */
    double rtt_s;
} HmigHandshakeResponse;

/*
 * From the migration thread, without the BQL.  These send a ping and block
 * until its pong, an error or a timeout.
 */
[[nodiscard]] bool
hmig_handshake_request_offers(QEMUFile *file, HmigHandshakeResponse *response,
                              Error **errp);
[[nodiscard]] bool hmig_handshake_ping(QEMUFile *file, Error **errp);

/* From the return path's thread.  Ignores a reply while no ping is pending. */
[[nodiscard]] bool hmig_handshake_handle_reply(const HmigReply *reply,
                                               size_t size, Error **errp);

#endif
