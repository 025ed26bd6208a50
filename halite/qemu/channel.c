/*
 * Write an image to a file, a pipe or a command, and make it durable
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <poll.h>
#include <sys/wait.h>
#include "halite/qemu/channel.h"
#include "halite/qemu/live-save.h"
#include "halite/qemu/load-state.h"
#include "halite/qemu/trace.h"
#include "image/record-writer.h"
#include "io/channel-command.h"
#include "io/channel-file.h"
#include "io/channel-socket.h"
#include "migration/migration-stats.h"
#include "migration/migration.h"

#define CANCEL_POLL_MS 50

int halite_channel_get_fd(QIOChannel *channel)
{
    Object *object = OBJECT(channel);

    if (object_dynamic_cast(object, TYPE_QIO_CHANNEL_FILE)) {
        return QIO_CHANNEL_FILE(object)->fd;
    }
    if (object_dynamic_cast(object, TYPE_QIO_CHANNEL_COMMAND)) {
        return QIO_CHANNEL_COMMAND(object)->writefd;
    }
    if (object_dynamic_cast(object, TYPE_QIO_CHANNEL_SOCKET)) {
        return QIO_CHANNEL_SOCKET(object)->fd;
    }
    return -1;
}

bool halite_channel_check_cancelled(GError **error)
{
    /* The write thread can outlive a migration that has failed. */
    if (migration_has_failed(migrate_get_current())) {
        return halite_fail(error, HALITE_ERROR_CANCELLED,
                           "the save was cancelled");
    }
    return halite_cow_check(error);
}

bool halite_channel_is_storage(QIOChannel *channel)
{
    struct stat st;

    return !fstat(halite_channel_get_fd(channel), &st) &&
           (S_ISREG(st.st_mode) || S_ISBLK(st.st_mode));
}

/*
 * Copying to the page cache takes one thread about as long as compressing takes
 * all, and hides the disk's speed.  So bypass it, if the file system allows
 * that for this write.  The flags may be shared with another process, and are
 * restored.
 */
static ssize_t write_to_storage(int fd, const void *data, size_t size)
{
    int flags = fcntl(fd, F_GETFL), write_errno = EINVAL;
    ssize_t written_size = -1;

    if (!fcntl(fd, F_SETFL, flags | O_DIRECT)) {
        written_size = write(fd, data, size);
        write_errno = errno;
    }
    if (written_size < 0 && write_errno == EINVAL) {
        trace_halite_save_channel_buffered(fd, size);
        fcntl(fd, F_SETFL, flags & ~O_DIRECT);
        written_size = write(fd, data, size);
        /* Wait for the previous write.  This consumes its error. */
        if (written_size >= 0 && sync_file_range(fd, 0, 0,
                                                 SYNC_FILE_RANGE_WAIT_BEFORE |
                                                     SYNC_FILE_RANGE_WRITE)) {
            written_size = -1;
        }
        write_errno = errno;
    }
    fcntl(fd, F_SETFL, flags);
    errno = write_errno;
    return written_size;
}

/*
 * The channel is non-blocking, because a pipe has no shutdown() that could
 * interrupt a stalled write.
 */
bool halite_channel_write(void *opaque, const void *data, size_t size,
                          GError **error)
{
    struct pollfd poll_fd = { halite_channel_get_fd(opaque), POLLOUT };
    bool is_storage = halite_channel_is_storage(opaque);

    for (size_t offset = 0; offset < size;) {
        const uint8_t *rest = (const uint8_t *)data + offset;
        ssize_t written_size;

        if (!halite_channel_check_cancelled(error)) {
            return false;
        }
        written_size = is_storage
                           ? write_to_storage(poll_fd.fd, rest, size - offset)
                           : write(poll_fd.fd, rest, size - offset);
        if (written_size >= 0) {
            offset += written_size;
        } else if (errno != EAGAIN && errno != EINTR) {
            return halite_fail(
                error, HALITE_ERROR_SYSTEM,
                "cannot write the image: %s (%zu bytes to fd %d)",
                g_strerror(errno), size - offset, poll_fd.fd);
        } else if (!poll(&poll_fd, 1, CANCEL_POLL_MS)) {
            trace_halite_save_channel_stalled(poll_fd.fd, size - offset,
                                              CANCEL_POLL_MS);
        }
    }
    qatomic_add(&mig_stats.qemu_file_transferred, size);
    return true;
}

/* Only the exit status shows a failure after the command's last read. */
static bool wait_for_command(QIOChannelCommand *command, GError **error)
{
    siginfo_t info = { 0 };

    close(command->writefd);
    command->writefd = -1;
    while (!waitid(P_PID, command->pid, &info, WEXITED | WNOHANG | WNOWAIT) &&
           !info.si_pid) {
        if (!halite_channel_check_cancelled(error)) {
            return false;
        }
        g_usleep(1000);
    }
    if (!info.si_pid) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "cannot wait for the exec: command (pid %d): %s",
                           command->pid, g_strerror(errno));
    }
    return (info.si_code == CLD_EXITED && !info.si_status) ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "the exec: command (pid %d) ended with %s %d",
                       command->pid,
                       info.si_code == CLD_EXITED ? "status" : "signal",
                       info.si_status);
}

bool halite_channel_sync_data(void *opaque, GError **error)
{
    int fd = halite_channel_get_fd(opaque);

    /* EINVAL: a pipe or a socket */
    return !fdatasync(fd) || errno == EINVAL ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "cannot sync the image (fd %d): %s", fd,
                       g_strerror(errno));
}

bool halite_channel_sync(QIOChannel *channel, GError **error)
{
    int fd = halite_channel_get_fd(channel);

    trace_halite_save_channel_sync(fd);
    if (object_dynamic_cast(OBJECT(channel), TYPE_QIO_CHANNEL_COMMAND)) {
        return wait_for_command(QIO_CHANNEL_COMMAND(channel), error);
    }
    if (!halite_channel_sync_data(channel, error)) {
        return false;
    }
    if (halite_channel_is_storage(channel)) {
        halite_sync_parent_directory(fd);
    }
    return true;
}

void halite_channel_invalidate(QIOChannel *channel, off_t offset)
{
    static const char zeros[HALITE_MAGIC_SIZE];
    int fd = halite_channel_get_fd(channel);
    struct stat st;

    if (offset < 0 || fstat(fd, &st) || halite_load_is_reading(&st) ||
        (S_ISREG(st.st_mode) ? st.st_size <= offset : !S_ISBLK(st.st_mode))) {
        return;
    }
    trace_halite_save_channel_invalidate(fd, offset);
    /* With O_APPEND, pwrite() would append instead of overwriting. */
    if (fcntl(fd, F_GETFL) & O_APPEND
            ? !ftruncate(fd, offset)
            : pwrite(fd, zeros, sizeof(zeros), offset) > 0) {
        fdatasync(fd);
    }
}
