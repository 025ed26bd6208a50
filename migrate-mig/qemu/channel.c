/*
 * Prepare the migration channel for traffic in both directions
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "io/channel-tls.h"
#include "migrate-mig/qemu/hooks.h"
#include "migration/qemu-file.h"
#include "qapi/error.h"

void hmig_channel_prepare(QEMUFile *file)
{
    QIOChannel *channel = qemu_file_get_ioc(file);

    /* Nagle's algorithm could delay a short message by 40 ms. */
    qio_channel_set_delay(channel, false);

    /* A QEMUFile polls a non-blocking channel, outside the session's lock. */
    if (object_dynamic_cast(OBJECT(channel), TYPE_QIO_CHANNEL_TLS)) {
        qemu_file_set_blocking(file, false, &error_abort);
        qcrypto_tls_session_serialize(QIO_CHANNEL_TLS(channel)->session);
    }
}
