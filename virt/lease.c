/*
 * Take a read lease on the save file that QEMU is restoring, to block writers
 * QEMU can only lease an image that it owns, and root owns a save file.  A
 * lease belongs to the open file description, so the hook takes it on a
 * duplicate of QEMU's descriptor.  It ends when QEMU closes the image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virt/lease.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "image/read-lease.h"
#include "image/reader.h"
#include "virt/save-file.h"

static bool is_saved_image(int fd)
{
    HaliteLibvirtHeader header;
    struct stat file_stat;

    /* QEMU may have replaced the descriptor since the stat() of its link. */
    return !fstat(fd, &file_stat) && S_ISREG(file_stat.st_mode) &&
           file_stat.st_size > sizeof(header) &&
           (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY &&
           pread(fd, &header, sizeof(header), 0) == sizeof(header) &&
           !memcmp(header.magic, HALITE_LIBVIRT_MAGIC, sizeof(header.magic)) &&
           halite_file_has_magic(
               fd, halite_libvirt_header_get_data_offset(&header));
}

static void lease_if_image(int pidfd, const char *fd_directory_path,
                           const char *name)
{
    g_autofree char *path = g_build_filename(fd_directory_path, name, nullptr);
    struct stat link_stat, file_stat;
    int fd;

    /* The link's mode is the descriptor's access mode.  Skip writable disks. */
    if (lstat(path, &link_stat) || link_stat.st_mode & S_IWUSR ||
        stat(path, &file_stat) || !S_ISREG(file_stat.st_mode)) {
        return;
    }
    fd = pidfd_getfd(pidfd, strtol(name, nullptr, 10), 0);
    if (fd >= 0) {
        if (is_saved_image(fd)) {
            halite_take_read_lease(fd);
        }
        close(fd);
    }
}

void virt_lease_image(const char *domain_name)
{
    g_autofree char *path =
        g_strdup_printf("/run/libvirt/qemu/%s.pid", domain_name);
    g_autofree char *fd_directory_path = nullptr;
    g_autofree char *text = nullptr;
    g_autoptr(GDir) fd_directory = nullptr;
    int pid, pidfd;

    if (!g_file_get_contents(path, &text, nullptr, nullptr)) {
        return;
    }
    pid = strtol(text, nullptr, 10);
    pidfd = pidfd_open(pid, 0);
    if (pidfd < 0) {
        return;
    }
    fd_directory_path = g_strdup_printf("/proc/%d/fd", pid);
    fd_directory = g_dir_open(fd_directory_path, 0, nullptr);
    for (const char *name;
         fd_directory && (name = g_dir_read_name(fd_directory));) {
        lease_if_image(pidfd, fd_directory_path, name);
    }
    close(pidfd);
}
