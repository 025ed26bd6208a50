/*
 * LD_PRELOAD library that injects a fault into one I/O call of QEMU
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * $FAULT_PATH is the target file, FIFO or Unix socket, and $FAULT_CALL is the
 * number of the call on it, from 1.  $FAULT is "short", "killed" or an errno.
 * The injection is logged to stderr.
 */
#undef _FILE_OFFSET_BITS
#include <dlfcn.h>
#include <errno.h>
#include <glib.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#define REAL(name) ((typeof(name) *)dlsym(RTLD_NEXT, #name))

static bool is_target(int fd)
{
    const char *path = g_getenv("FAULT_PATH");
    struct sockaddr_un own = { 0 }, peer = { 0 };
    struct stat path_stat, fd_stat;

    getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) });
    getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) });
    return g_str_equal(own.sun_path, path) ||
           g_str_equal(peer.sun_path, path) ||
           (!fstat(fd, &fd_stat) && !stat(path, &path_stat) &&
            path_stat.st_dev == fd_stat.st_dev &&
            path_stat.st_ino == fd_stat.st_ino);
}

/* Return whether the call must fail.  For a short transfer, halve @size. */
static bool inject_fault(int fd, size_t *size)
{
    static _Atomic long call_count;
    const char *fault = g_getenv("FAULT");

    if (!is_target(fd) ||
        ++call_count != strtol(g_getenv("FAULT_CALL"), NULL, 10)) {
        return false;
    }
    fputs("the fault has happened\n", stderr);
    if (g_str_equal(fault, "killed")) {
        raise(SIGKILL);
    }
    *size = (*size + 1) / 2;
    errno = strtol(fault, NULL, 10);
    return errno;
}

/* Like inject_fault().  A short transfer replaces @iov with @short_iov. */
static bool inject_iov_fault(int fd, const struct iovec **iov, size_t *count,
                             struct iovec *short_iov)
{
    bool failed;

    *short_iov = **iov;
    failed = inject_fault(fd, &short_iov->iov_len);
    if (short_iov->iov_len != (*iov)->iov_len) {
        *iov = short_iov;
        *count = 1;
    }
    return failed;
}

ssize_t write(int fd, const void *data, size_t size)
{
    return inject_fault(fd, &size) ? -1 : REAL(write)(fd, data, size);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t offset)
{
    return inject_fault(fd, &size) ? -1 : REAL(pread64)(fd, data, size, offset);
}

int fdatasync(int fd)
{
    return inject_fault(fd, &(size_t){ 0 }) ? -1 : REAL(fdatasync)(fd);
}

ssize_t readv(int fd, const struct iovec *iov, int count)
{
    size_t n = count;
    struct iovec short_iov;

    return inject_iov_fault(fd, &iov, &n, &short_iov) ? -1
                                                      : REAL(readv)(fd, iov, n);
}

ssize_t preadv64(int fd, const struct iovec *iov, int count, off64_t offset)
{
    size_t n = count;
    struct iovec short_iov;

    return inject_iov_fault(fd, &iov, &n, &short_iov)
               ? -1
               : REAL(preadv64)(fd, iov, n, offset);
}

static bool inject_msg_fault(int fd, struct msghdr *message,
                             struct iovec *short_iov)
{
    return inject_iov_fault(fd, (const struct iovec **)&message->msg_iov,
                            &message->msg_iovlen, short_iov);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    struct msghdr copy = *message;
    struct iovec short_iov;

    return inject_msg_fault(fd, &copy, &short_iov)
               ? -1
               : REAL(sendmsg)(fd, &copy, flags);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    struct msghdr copy = *message;
    struct iovec short_iov;
    ssize_t size = inject_msg_fault(fd, &copy, &short_iov)
                       ? -1
                       : REAL(recvmsg)(fd, &copy, flags);

    message->msg_controllen = copy.msg_controllen;
    message->msg_flags = copy.msg_flags;
    return size;
}
