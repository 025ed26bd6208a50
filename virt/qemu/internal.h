/*
 * Internal interfaces of the libvirt support in QEMU; all require the BQL
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_QEMU_INTERNAL_H
#define VIRT_QEMU_INTERNAL_H

#include "virt/qemu/hooks.h"

/* Constant once the machine exists */
typedef struct VirtDomain {
    char *directory;      /* its private directory, if @managed */
    bool managed;         /* libvirt started this QEMU */
    bool save;            /* Halite is the default for saves */
    char *settings_error; /* why the settings were ignored, or NULL */
} VirtDomain;

extern VirtDomain virt_domain;

/* save.c */

/* Call before libvirt's query for migration blockers.  Sleeps for a tick. */
void coroutine_fn virt_record_blocker_check(void);

/* Undo virt_choose_save_format(), while no migration is running. */
void virt_reset_save_format(void);

/* Return why the last save fell back to stock QEMU's format, or NULL. */
const char *virt_get_save_error(void);

/*
 * Clear the capabilities of libvirt's "sparse" format.  libvirt sets them again
 * for each operation.
 */
void virt_clear_sparse(bool *capabilities);

/* restore.c */

/* Before "migrate-incoming" with @uri, which may be NULL */
void coroutine_fn virt_track_incoming_uri(const char *uri);

/* libvirt does not remove the fdset, which would keep the file's lease. */
void virt_remove_image_fdset(void);

/* These also return if the image is damaged, or QEMU has begun to exit. */
void coroutine_fn virt_wait_until_image_read(void);
void coroutine_fn virt_prepare_cont(void);

/* status.c */

bool virt_status_listen(const char *directory, Error **errp);

#endif
