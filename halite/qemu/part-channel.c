/*
 * A QIOChannel that writes a migration stream to image parts, or reads it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "halite/qemu/part-channel.h"
#include "image/machine-state.h"
#include "migration/savevm.h"
#include "qemu/iov.h"

struct HalitePartChannel {
    QIOChannel parent;
    HalitePart *output_part;
    HalitePartReader *reader;
    bool eof_pending;
};

HalitePartChannel *halite_part_channel_new(void)
{
    HalitePartChannel *channel =
        HALITE_PART_CHANNEL(object_new(TYPE_HALITE_PART_CHANNEL));

    channel->output_part =
        halite_machine_state_new_part(HALITE_RECORD_DEVICES, NULL);
    return channel;
}

HalitePart *halite_part_channel_take(HalitePartChannel *channel)
{
    HalitePart *part = channel->output_part;

    channel->output_part =
        halite_machine_state_new_part(HALITE_RECORD_DEVICES, NULL);
    return part;
}

void halite_part_channel_set_source(HalitePartChannel *channel,
                                    const HalitePart *part, bool append_eof)
{
    g_clear_pointer(&channel->reader, halite_part_reader_free);
    channel->reader = halite_part_reader_new(part);
    channel->eof_pending = append_eof;
}

static ssize_t write_vector(QIOChannel *ioc, const struct iovec *iov,
                            size_t iov_count, int *fds, size_t fd_count,
                            int flags, Error **errp)
{
    GError *cause = NULL;

    for (size_t i = 0; i < iov_count; i++) {
        if (!halite_part_append(HALITE_PART_CHANNEL(ioc)->output_part,
                                iov[i].iov_base, iov[i].iov_len, &cause)) {
            halite_propagate_gerror(errp, cause);
            return -1;
        }
    }
    return iov_size(iov, iov_count);
}

static ssize_t read_vector(QIOChannel *ioc, const struct iovec *iov,
                           size_t iov_count, int **fds, size_t *fd_count,
                           int flags, Error **errp)
{
    HalitePartChannel *channel = HALITE_PART_CHANNEL(ioc);
    size_t size =
        halite_part_read(channel->reader, iov->iov_base, iov->iov_len);

    if (size < iov->iov_len && channel->eof_pending) {
        ((uint8_t *)iov->iov_base)[size++] = QEMU_VM_EOF;
        channel->eof_pending = false;
    }
    return size;
}

static int set_blocking(QIOChannel *ioc, bool enabled, Error **errp)
{
    return 0;
}

static int close_channel(QIOChannel *ioc, Error **errp)
{
    return 0;
}

static void finalize_channel(Object *object)
{
    HalitePartChannel *channel = HALITE_PART_CHANNEL(object);

    g_clear_pointer(&channel->output_part, halite_part_free);
    g_clear_pointer(&channel->reader, halite_part_reader_free);
}

static void init_class(ObjectClass *object_class, const void *data)
{
    QIOChannelClass *channel_class = QIO_CHANNEL_CLASS(object_class);

    channel_class->io_writev = write_vector;
    channel_class->io_readv = read_vector;
    channel_class->io_set_blocking = set_blocking;
    channel_class->io_close = close_channel;
}

static const TypeInfo types[] = { {
    .name = TYPE_HALITE_PART_CHANNEL,
    .parent = TYPE_QIO_CHANNEL,
    .instance_size = sizeof(HalitePartChannel),
    .instance_finalize = finalize_channel,
    .class_init = init_class,
} };

DEFINE_TYPES(types)
