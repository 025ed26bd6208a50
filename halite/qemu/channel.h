/*
 * Write an image to a file, a pipe or a command, and make it durable
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_CHANNEL_H
#define HALITE_QEMU_CHANNEL_H

#include "halite/qemu/hooks.h"

/* None of these needs the BQL. */

/* Whether @channel is a file or a block device. */
bool halite_channel_is_storage(QIOChannel *channel);

/* Fail if the migration is cancelled or failed, or the live save aborted. */
[[nodiscard]] bool halite_channel_check_cancelled(GError **error);

/*
 * Both block, and fail once halite_channel_check_cancelled() does.  @opaque is
 * the QIOChannel.
 */
[[nodiscard]] bool halite_channel_write(void *opaque, const void *data,
                                        size_t size, GError **error);
[[nodiscard]] bool halite_channel_sync(QIOChannel *channel, GError **error);

/* Make the writes so far durable.  @opaque is the QIOChannel. */
[[nodiscard]] bool halite_channel_sync_data(void *opaque, GError **error);

/*
 * Erase the magic number of the image at byte @offset of the file or block
 * device behind @channel, so that every reader rejects it.  Does nothing for a
 * pipe, whose @offset is -1, or for the image that a lazy load is reading.
 */
void halite_channel_invalidate(QIOChannel *channel, off_t offset);

#endif
