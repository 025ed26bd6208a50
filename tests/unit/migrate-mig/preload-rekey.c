/*
 * Preloaded into both QEMUs, makes GnuTLS update its keys after a few records
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/* When the key update has happened, it creates the file $REKEY_FILE. */
#include <dlfcn.h>
#include <glib.h>
#include <gnutls/gnutls.h>

#define REKEY_SEQUENCE_NUMBER (1 << 24)
#define RECORDS_BEFORE_REKEY 64

static int record_key_update(gnutls_session_t session, unsigned type,
                             unsigned when, unsigned incoming,
                             const gnutls_datum_t *message)
{
    g_file_set_contents(g_getenv("REKEY_FILE"), "", 0, NULL);
    return 0;
}

int gnutls_handshake(gnutls_session_t session)
{
    typeof(gnutls_handshake) *real_handshake =
        dlsym(RTLD_NEXT, "gnutls_handshake");
    guint64 sequence_number =
        GUINT64_TO_BE(REKEY_SEQUENCE_NUMBER - RECORDS_BEFORE_REKEY);
    int result = real_handshake(session);

    if (result == GNUTLS_E_SUCCESS) {
        for (unsigned is_read = 0; is_read < 2; is_read++) {
            gnutls_record_set_state(session, is_read,
                                    (unsigned char *)&sequence_number);
        }
        gnutls_handshake_set_hook_function(session, GNUTLS_HANDSHAKE_KEY_UPDATE,
                                           GNUTLS_HOOK_POST, record_key_update);
    }
    return result;
}
