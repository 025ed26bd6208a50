/*
 * The socket that "halite status" reads
 *
 * It cannot use QMP, because libvirt taints a domain on monitor passthrough.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "io/channel-buffer.h"
#include "io/net-listener.h"
#include "migrate-mig/qemu/hooks.h"
#include "migration/migration.h"
#include "migration/ram.h"
#include "monitor/monitor-internal.h"
#include "qapi/qmp-registry.h"
#include "qobject/qdict.h"
#include "qobject/qjson.h"
#include "system/runstate.h"
#include "virt/domain-files.h"
#include "virt/qemu/internal.h"
#include "virt/qemu/trace.h"

static const char *const queries[] = {
    "query-halite",
    "query-migrate",
    "query-vic",
};

static QDict *describe_settings(void)
{
    QDict *settings = qdict_new();

    qdict_put_bool(settings, "save", virt_domain.save);
    qdict_put_bool(settings, "mig", migrate_get_current()->parameters.mig_auto);
    if (virt_domain.settings_error) {
        qdict_put_str(settings, "error", virt_domain.settings_error);
    }
    if (virt_get_save_error()) {
        qdict_put_str(settings, "save-error", virt_get_save_error());
    }
    return settings;
}

static GString *build_report(void)
{
    g_autoptr(QDict) replies = qdict_new();
    g_autoptr(QDict) arguments = qdict_new();

    for (size_t i = 0; i < ARRAY_SIZE(queries); i++) {
        const QmpCommand *command = qmp_find_command(&qmp_commands, queries[i]);
        QObject *reply = NULL;

        if (command) {
            command->fn(arguments, &reply, NULL);
        }
        if (reply) {
            qdict_put_obj(replies, queries[i], reply);
        }
    }
    qdict_put(replies, "settings", describe_settings());
    if (hmig_load_was_used()) {
        QDict *incoming = qdict_new();

        qdict_put_int(incoming, "ram", ram_bytes_total());
        qdict_put_int(incoming, "bytes", hmig_load_get_bytes().received);
        qdict_put_int(incoming, "stock-bytes", hmig_load_get_bytes().stock);
        qdict_put(replies, "mig-arrival", incoming);
    }
    return qobject_to_json(QOBJECT(replies));
}

typedef struct Client {
    QIOChannel *channel;
    GString *text;
} Client;

/* A coroutine, so that a stalled client cannot block the main loop. */
static void coroutine_fn send_report(void *opaque)
{
    Client client = *(Client *)opaque;

    trace_halite_virt_status_report(client.text->len);
    qio_channel_set_blocking(client.channel, false, NULL);
    qio_channel_write_all(client.channel, client.text->str, client.text->len,
                          NULL);
    g_string_free(client.text, true);
    object_unref(client.channel);
}

static void accept_client(QIONetListener *listener, QIOChannelSocket *socket,
                          void *opaque)
{
    Client client = { QIO_CHANNEL(object_ref(socket)), build_report() };

    qemu_coroutine_enter(qemu_coroutine_create(send_report, &client));
}

bool virt_status_listen(const char *directory, Error **errp)
{
    static QIONetListener *listener;
    g_autofree char *path =
        g_build_filename(directory, VIRT_STATUS_SOCKET, NULL);
    SocketAddress address = { .type = SOCKET_ADDRESS_TYPE_UNIX,
                              .u.q_unix.path = path };

    listener = qio_net_listener_new();
    if (qio_net_listener_open_sync(listener, &address, SOMAXCONN, errp) < 0) {
        return false;
    }
    qio_net_listener_set_client_func(listener, accept_client, NULL, NULL);
    return true;
}
