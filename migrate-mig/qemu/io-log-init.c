/*
 * Enable the I/O log in the system emulator
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "guestmem/view.h"
#include "hw/core/boards.h"
#include "migrate-mig/qemu/io-log.h"
#include "system/system.h"

static void start_io_log(Notifier *notifier, void *data)
{
    hmig_io_log_start(MAX(current_machine->maxram_size, GUESTMEM_PAGE_SIZE));
}

static void register_machine_notifier(void)
{
    static Notifier notifier = { .notify = start_io_log };

    qemu_add_machine_init_done_notifier(&notifier);
}

type_init(register_machine_notifier)
