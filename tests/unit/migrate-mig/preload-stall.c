/*
 * Preloaded into QEMU, blocks reads of one file as a hung file server would
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * While "$STALL_FILE.stall" exists, a read of $STALL_FILE creates
 * "$STALL_FILE.stalled" and blocks.
 */
#include <dlfcn.h>
#include <glib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static void wait_while_stalled(int fd)
{
    const char *path = g_getenv("STALL_FILE");
    g_autofree char *stall_path = g_strconcat(path, ".stall", NULL);
    g_autofree char *stalled_path = g_strconcat(path, ".stalled", NULL);
    struct stat expected, actual;

    if (fstat(fd, &actual) || stat(path, &expected) ||
        actual.st_dev != expected.st_dev || actual.st_ino != expected.st_ino ||
        access(stall_path, F_OK)) {
        return;
    }
    g_file_set_contents(stalled_path, "", 0, NULL);
    while (!access(stall_path, F_OK)) {
        g_usleep(20000);
    }
}

/* With 64-bit offsets, as in QEMU, these define pread64 and preadv64. */
ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
    typeof(pread) *real_pread = dlsym(RTLD_NEXT, "pread64");

    wait_while_stalled(fd);
    return real_pread(fd, buffer, size, offset);
}

ssize_t preadv(int fd, const struct iovec *iov, int count, off_t offset)
{
    typeof(preadv) *real_preadv = dlsym(RTLD_NEXT, "preadv64");

    wait_while_stalled(fd);
    return real_preadv(fd, iov, count, offset);
}
