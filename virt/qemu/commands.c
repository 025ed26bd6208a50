/*
 * Recognise libvirt's operations by the monitor commands that it sends
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "migration/misc.h"
#include "monitor/monitor-internal.h"
#include "qobject/qdict.h"
#include "system/runstate.h"
#include "virt/qemu/internal.h"

bool coroutine_fn virt_prepare_command(QObject *request)
{
    QDict *dict = qobject_to(QDict, request);
    const char *command;
    QDict *arguments;

    if (!virt_domain.managed || !dict || migration_is_running()) {
        return true;
    }
    command = qdict_get_try_str(dict, "execute") ?: "";
    arguments = qdict_get_qdict(dict, "arguments");
    virt_reset_save_format();
    virt_remove_image_fdset();

    if (runstate_check(RUN_STATE_INMIGRATE)) {
        if (g_str_equal(command, "migrate-incoming") && arguments) {
            virt_track_incoming_uri(qdict_get_try_str(arguments, "uri"));
        }
        return !qmp_dispatcher_co_shutdown;
    }
    if (g_str_equal(command, "query-migrate")) {
        /*
         * libvirt looks for migration blockers, and then opens the file for a
         * save with O_TRUNC.  That may be the file that is being loaded.  A
         * blocker would fail the save, so delay the reply instead.
         */
        virt_wait_until_image_read();
        virt_record_blocker_check();
    } else if (g_str_equal(command, "cont")) {
        virt_prepare_cont();
    } else {
        return true;
    }
    return !qmp_dispatcher_co_shutdown;
}
