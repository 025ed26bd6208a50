/*
 * Take the BQL at a moment when the main loop is between operations
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * The main thread drops the BQL in the middle of a reset or a stop, while it
 * waits for the vCPUs.  Another thread that stops or starts the guest then
 * finds it half stopped, or restarts the vCPUs that are being waited for.
 */
#include "qemu/osdep.h"
#include "halite/qemu/hooks.h"
#include "halite/qemu/trace.h"
#include "qemu/main-loop.h"

static QemuCond state_changed;
static bool main_loop_parked; /* protected by the BQL */

static void park_main_loop_bh(void *opaque)
{
    main_loop_parked = true;
    qemu_cond_broadcast(&state_changed);
    while (main_loop_parked) {
        qemu_cond_wait_bql(&state_changed);
    }
}

void halite_main_loop_park(void)
{
    trace_halite_save_main_loop_park();
    /* Unlike the main AioContext, this one does not run in nested polls. */
    aio_bh_schedule_oneshot(iohandler_get_aio_context(), park_main_loop_bh,
                            NULL);
    while (!main_loop_parked) {
        qemu_cond_wait_bql(&state_changed);
    }
    trace_halite_save_main_loop_parked();
}

bool halite_main_loop_unpark(void)
{
    bool was_parked = main_loop_parked;

    main_loop_parked = false;
    qemu_cond_broadcast(&state_changed);
    return was_parked;
}

static void __attribute__((constructor)) init_condition(void)
{
    qemu_cond_init(&state_changed);
}
