/*
 * The functions by which QEMU's patches call MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_HOOKS_H
#define MIGRATE_MIG_QEMU_HOOKS_H

#include "qapi/qapi-types-migration.h"

/* Options; with the BQL held */

bool hmig_check_capabilities(const bool *caps, Error **errp);

/* Discard the last migration's state, when a migration or a savevm begins. */
void hmig_reset_state(void);

/* Decide whether to try MiG.  Fail if it is required and unusable. */
bool hmig_select_for_address(const MigrationAddress *address, Error **errp);
bool hmig_select_for_fd(int fd, Error **errp);
bool hmig_is_selected(void);

/* From the negotiation to the cleanup, which follows the final status. */
bool hmig_is_sending(void);

/* At either end, before a second thread uses the channel of @file. */
void hmig_channel_prepare(QEMUFile *file);

HmigInfo *hmig_get_info(void);
void hmig_print_info(Monitor *mon, const HmigInfo *info);

/* The source; from the migration thread, unless noted */

/* Without the BQL.  On failure, the migration's error is set. */
bool hmig_save_negotiate(QEMUFile *file);

/* From the return path's thread. */
bool hmig_save_handle_reply(const void *data, size_t size, Error **errp);
void hmig_save_handle_pong(uint32_t value);

/*
 * Any thread.  This must be true for the other functions of the source below,
 * except hmig_save_handle_free_hint() and hmig_save_cleanup().
 */
bool hmig_save_is_active(void);

/* As RAM's SaveVMHandlers. */
int hmig_save_iterate(QEMUFile *file);
int hmig_save_complete(QEMUFile *file);
uint64_t hmig_save_estimate_pending(void);
uint64_t hmig_save_compute_pending(void);

/* Before the end of the stream, which lets the destination run the guest. */
bool hmig_save_commit(QEMUFile *file, Error **errp);

/* Any thread: the link's bytes per second, and the bytes of a dirty page. */
double hmig_save_get_rate(void);
double hmig_save_get_page_cost(void);

/* From the balloon's thread, with the dirty bitmap's lock held. */
void hmig_save_handle_free_hint(RAMBlock *block, size_t first_page,
                                size_t page_count);

/* From the main loop. */
void hmig_save_cleanup(void);

/* The destination; from the main loop */

void coroutine_mixed_fn hmig_load_handle_ping(uint32_t value);
int coroutine_mixed_fn hmig_load_ram(QEMUFile *file);
bool hmig_is_loading(void);

/* A packaged command has arrived.  With MiG, it is part of the link probe. */
void hmig_load_count_package(size_t size);
bool hmig_load_was_used(void);

/* Of a completed load: RAM's bytes in MiG's stream, and in a stock one. */
typedef struct HmigLoadBytes {
    uint64_t received, stock;
} HmigLoadBytes;

HmigLoadBytes hmig_load_get_bytes(void);

/* At the end of the stream: fail if RAM is incomplete. */
int hmig_load_check_complete(Error **errp);
void coroutine_mixed_fn hmig_load_cleanup(void);

/* What the patches add to QEMU for MiG to call */

/* Clear a page's dirty bit, and return whether it was set. */
bool ram_page_take_dirty(RAMBlock *rb, unsigned long page);
void ram_page_set_dirty(RAMBlock *rb, unsigned long page);
int migrate_send_rp_mig(const void *data, uint16_t len);

#endif
