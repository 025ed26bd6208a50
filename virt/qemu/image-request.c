/*
 * Replace libvirt's pipe by the save file, from the hook's image broker
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "io/channel-socket.h"
#include "monitor/monitor-internal.h"
#include "qapi/error.h"
#include "qemu/coroutine.h"
#include "qemu/sockets.h"
#include "qemu/units.h"
#include "virt/domain-files.h"
#include "virt/qemu/image-request.h"
#include "virt/qemu/trace.h"

/* libvirt fails the restore if its helper cannot write all that it has read. */
static void *drain_pipe_thread(void *opaque)
{
    int pipe_fd = GPOINTER_TO_INT(opaque);
    int null_fd = qemu_open("/dev/null", O_WRONLY, NULL);
    ssize_t size;

    do {
        size = RETRY_ON_EINTR(splice(pipe_fd, NULL, null_fd, NULL, MiB, 0));
    } while (size > 0);
    trace_halite_virt_pipe_drained(size < 0 ? errno : 0);
    close(null_fd);
    close(pipe_fd);
    return NULL;
}

/* If @fd is not NULL, the byte must come with a descriptor. */
static bool coroutine_fn receive_byte(QIOChannel *channel, char *byte, int *fd,
                                      Error **errp)
{
    struct iovec iov = { byte, 1 };
    g_autofree int *fds = NULL;
    size_t fd_count = 0;
    ssize_t size;

    /* Poll, because QEMU's exit waits for the QMP dispatcher. */
    while ((size = qio_channel_readv_full(channel, &iov, 1, &fds, &fd_count, 0,
                                          errp)) == QIO_CHANNEL_ERR_BLOCK &&
           !qmp_dispatcher_co_shutdown) {
        qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, SCALE_MS);
    }
    if (size == 1 && fd_count == !!fd) {
        if (fd) {
            *fd = fds[0];
        }
        return true;
    }
    for (size_t i = 0; i < fd_count; i++) {
        close(fds[i]);
    }
    if (size != -1) {
        error_setg(errp, "the broker has no Halite image for this pipe");
    }
    return false;
}

static bool coroutine_fn exchange_pipe(const char *directory, int fd,
                                       bool *bypass_cache, Error **errp)
{
    g_autofree char *path =
        g_build_filename(directory, VIRT_IMAGE_SOCKET, NULL);
    SocketAddress address = { .type = SOCKET_ADDRESS_TYPE_UNIX,
                              .u.q_unix.path = path };
    g_autoptr(QIOChannelSocket) socket = qio_channel_socket_new();
    QIOChannel *channel = QIO_CHANNEL(socket);
    char byte = 0;
    struct iovec iov = { &byte, 1 };
    int image_fd = -1, pipe_fd = -1;
    QemuThread thread;

    if (qio_channel_socket_connect_sync(socket, &address, errp) ||
        qio_channel_writev_full_all(channel, &iov, 1, &fd, 1, 0, errp) ||
        !qio_channel_set_blocking(channel, false, errp) ||
        !receive_byte(channel, &byte, &image_fd, errp) ||
        !receive_byte(channel, &byte, NULL, errp)) {
        close(image_fd);
        return false;
    }
    if ((pipe_fd = qemu_dup(fd)) < 0 || dup3(image_fd, fd, O_CLOEXEC) < 0) {
        error_setg_errno(errp, errno, "cannot replace descriptor %d", fd);
        close(pipe_fd);
        close(image_fd);
        return false;
    }
    close(image_fd);
    *bypass_cache = byte;
    /* Without this acknowledgement the drain only takes longer. */
    qio_channel_write(channel, &byte, 1, NULL);
    qemu_thread_create(&thread, "halite/drain", drain_pipe_thread,
                       GINT_TO_POINTER(pipe_fd), QEMU_THREAD_DETACHED);
    return true;
}

bool coroutine_fn virt_replace_pipe_by_image(const char *directory, int fd,
                                             bool *bypass_cache)
{
    Error *err = NULL;
    struct stat fd_stat;

    if (fstat(fd, &fd_stat) || !S_ISFIFO(fd_stat.st_mode)) {
        return false;
    }
    if (!exchange_pipe(directory, fd, bypass_cache, &err)) {
        trace_halite_virt_pipe_kept(fd, error_get_pretty(err));
        error_free(err);
        return false;
    }
    trace_halite_virt_pipe_replaced(fd, *bypass_cache);
    return true;
}
