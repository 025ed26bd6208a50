/*
 * QEMU's entry points into the libvirt support; all require the BQL
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_QEMU_HOOKS_H
#define VIRT_QEMU_HOOKS_H

#include "io/channel.h"
#include "qapi/qapi-types-migration.h"

/* These have no effect unless libvirt started this QEMU. */

/* Apply the hook's settings: after -object, before devices and migration. */
void virt_domain_init(void);

/*
 * From the QMP dispatcher, before it runs @request.  May wait, and returns
 * false if QEMU has begun to exit meanwhile.
 */
bool coroutine_fn virt_prepare_command(QObject *request);

/* Fail a restored guest's first "cont" if its image is known to be damaged. */
bool virt_check_cont(Error **errp);

/* Before an outgoing migration uses @channel */
void virt_choose_save_format(QIOChannel *channel);

/* Before an incoming migration opens @file */
void virt_detect_save_format(const FileMigrationArgs *file);

#endif
