/*
 * LD_PRELOAD library that delays or fails QEMU's reads of one image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * $FLAKY_IMAGE is the image's path.  Flag files, named by that path and a
 * suffix, select the fault: ".slow" delays the background loader's reads,
 * ".eio" fails all reads with EIO, and ".denied" fails them with EACCES, as a
 * security module would.
 */
#include <dlfcn.h>
#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static bool has_flag_file(const char *image, const char *suffix)
{
    g_autofree char *path = g_strconcat(image, suffix, NULL);

    return !access(path, F_OK);
}

/* Sleep for 0.4 s, or 4 s when nested, unless the flag file is removed. */
static void delay_read(const char *image)
{
    int sleep_count = g_getenv("HALITE_NESTED") ? 100 : 10;

    while (sleep_count-- && has_flag_file(image, ".slow")) {
        g_usleep(40000);
    }
}

/* With 64-bit offsets, as in QEMU, this defines preadv64. */
ssize_t preadv(int fd, const struct iovec *iov, int count, off_t offset)
{
    typeof(preadv) *real = dlsym(RTLD_NEXT, "preadv64");
    const char *image = g_getenv("FLAKY_IMAGE");
    struct stat image_stat, fd_stat;
    char thread[16] = "";

    if (!fstat(fd, &fd_stat) && !stat(image, &image_stat) &&
        image_stat.st_dev == fd_stat.st_dev &&
        image_stat.st_ino == fd_stat.st_ino) {
        pthread_getname_np(pthread_self(), thread, sizeof(thread));
        if (g_str_equal(thread, "halite/load")) {
            delay_read(image);
        }
        if (has_flag_file(image, ".eio")) {
            errno = EIO;
            return -1;
        }
        if (has_flag_file(image, ".denied")) {
            errno = EACCES;
            return -1;
        }
    }
    return real(fd, iov, count, offset);
}
