/*
 * Give QEMU the save file that libvirt passes to it through a pipe
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * A lazy load needs random access.  From version 12.1, and with --bypass-cache,
 * libvirt runs libvirt_iohelper to copy the file into a pipe.  The last hook
 * before the load runs before QEMU exists, so a child of the hook waits for it.
 */
#include "virt/image-broker.h"

#include <errno.h>
#include <fcntl.h>
#include <gio/gunixconnection.h>
#include <poll.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "image/read-lease.h"
#include "image/reader.h"
#include "virt/domain-files.h"

constexpr unsigned CLIENT_TIMEOUT_S = 10;

/* A multiple of any block size that O_DIRECT requires */
constexpr off_t DIRECT_IO_ALIGNMENT = 1 << 20;

/* A libvirt_iohelper process that writes to a pipe */
typedef struct IoHelper {
    pid_t pid;
    int pidfd;
    struct stat pipe_stat;
} IoHelper;

static void close_fd(const int *fd)
{
    if (*fd >= 0) {
        close(*fd);
    }
}

/* g_autofd needs GLib 2.76. */
#define AUTO_CLOSE [[gnu::cleanup(close_fd)]]

static bool is_sibling_iohelper(const char *pid_text)
{
    g_autofree char *path = g_strdup_printf("/proc/%s/stat", pid_text);
    g_autofree char *parent = g_strdup_printf(" %d ", getppid());
    g_autofree char *text = nullptr;
    int state_end = 0;

    if (!g_file_get_contents(path, &text, nullptr, nullptr)) {
        return false;
    }
    /* A process name has at most 15 bytes, so none can imitate more fields. */
    sscanf(text, "%*s (libvirt_iohelpe) %*c%n", &state_end);
    return state_end && g_str_has_prefix(text + state_end, parent);
}

static GArray *find_iohelpers(void)
{
    GArray *helpers = g_array_new(false, false, sizeof(IoHelper));
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, nullptr);

    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        IoHelper helper = { .pid = g_ascii_strtoll(name, nullptr, 10) };
        g_autofree char *stdout_path = nullptr;

        if (!helper.pid || !is_sibling_iohelper(name)) {
            continue;
        }
        stdout_path = g_strdup_printf("/proc/%d/fd/1", helper.pid);
        if (!stat(stdout_path, &helper.pipe_stat) &&
            S_ISFIFO(helper.pipe_stat.st_mode) &&
            (helper.pidfd = pidfd_open(helper.pid, 0)) >= 0) {
            g_array_append_val(helpers, helper);
        }
    }
    return helpers;
}

/* A client that holds a helper's pipe can read that helper's file anyway. */
static const IoHelper *find_pipe_writer(const GArray *helpers, int pipe_fd)
{
    struct stat pipe_stat;

    if (fstat(pipe_fd, &pipe_stat)) {
        return nullptr;
    }
    for (unsigned i = 0; i < helpers->len; i++) {
        const IoHelper *helper = &g_array_index(helpers, IoHelper, i);

        if (helper->pipe_stat.st_dev == pipe_stat.st_dev &&
            helper->pipe_stat.st_ino == pipe_stat.st_ino) {
            return helper;
        }
    }
    return nullptr;
}

/* Open @input_fd's file again, with its own offset and without O_DIRECT. */
static int reopen_if_image(int input_fd)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", input_fd);
    g_autoptr(HaliteSource) source = nullptr;
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        return -1;
    }
    source = halite_source_new_file(fd, nullptr);
    if (!halite_reader_probe(source, 0, nullptr)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* @input_fd shares its file offset with the helper's standard input. */
static void transfer_image(GUnixConnection *connection, int input_fd)
{
    GSocket *socket =
        g_socket_connection_get_socket(G_SOCKET_CONNECTION(connection));
    char bypass_cache = !!(fcntl(input_fd, F_GETFL) & O_DIRECT), ack;
    AUTO_CLOSE int image_fd = -1;
    struct stat file_stat;

    if (fstat(input_fd, &file_stat) || !S_ISREG(file_stat.st_mode) ||
        (image_fd = reopen_if_image(input_fd)) < 0) {
        return;
    }
    halite_take_read_lease(image_fd);
    if (g_unix_connection_send_fd(connection, image_fd, nullptr, nullptr) &&
        g_socket_send(socket, &bypass_cache, 1, nullptr, nullptr) == 1 &&
        g_socket_receive(socket, &ack, 1, nullptr, nullptr) == 1) {
        /* libvirt waits until the helper has reached the end of the file. */
        lseek(input_fd,
              (file_stat.st_size / DIRECT_IO_ALIGNMENT + 1) *
                  DIRECT_IO_ALIGNMENT,
              SEEK_SET);
    }
}

/* Return true if the client held the pipe of one of @helpers. */
static bool serve_client(int client_fd, const GArray *helpers)
{
    g_autoptr(GSocket) socket = g_socket_new_from_fd(client_fd, nullptr);
    g_autoptr(GSocketConnection) connection = nullptr;
    AUTO_CLOSE int pipe_fd = -1;
    AUTO_CLOSE int input_fd = -1;
    const IoHelper *helper;

    if (!socket) {
        return false;
    }
    g_socket_set_timeout(socket, CLIENT_TIMEOUT_S);
    connection = g_socket_connection_factory_create_connection(socket);
    pipe_fd = g_unix_connection_receive_fd(G_UNIX_CONNECTION(connection),
                                           nullptr, nullptr);
    helper = find_pipe_writer(helpers, pipe_fd);
    if (helper && (input_fd = pidfd_getfd(helper->pidfd, 0, 0)) >= 0) {
        transfer_image(G_UNIX_CONNECTION(connection), input_fd);
    }
    return helper;
}

static void serve_until_done(int listen_fd, const GArray *helpers)
{
    for (unsigned i = 0; i < helpers->len;) {
        struct pollfd fds[] = {
            { listen_fd, POLLIN },
            { g_array_index(helpers, IoHelper, i).pidfd, POLLIN },
        };

        if (poll(fds, G_N_ELEMENTS(fds), -1) < 0) {
            return;
        }
        if (fds[1].revents) {
            i++;
        } else if (serve_client(accept(listen_fd, nullptr, nullptr), helpers)) {
            return;
        }
    }
}

/* QEMU's user owns the directory and its parent, so do not follow symlinks. */
static bool listen_in_directory(int listen_fd, int directory_fd)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    mode_t old_umask = umask(0);
    bool ok;

    snprintf(address.sun_path, sizeof(address.sun_path),
             "/proc/self/fd/%d/" VIRT_IMAGE_SOCKET, directory_fd);
    unlinkat(directory_fd, VIRT_IMAGE_SOCKET, 0);
    ok = !bind(listen_fd, (struct sockaddr *)&address, sizeof(address)) &&
         !listen(listen_fd, 1);
    umask(old_umask);
    return ok;
}

/* libvirt reads the hook's output until each copy of it has been closed. */
static void detach_from_hook(void)
{
    int null_fd = open("/dev/null", O_RDWR);

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        dup2(null_fd, fd);
    }
    setsid();
}

bool virt_image_broker_start(const char *directory, GError **error)
{
    g_autoptr(GArray) helpers = find_iohelpers();
    AUTO_CLOSE int directory_fd = -1;
    AUTO_CLOSE int listen_fd = -1;
    pid_t pid;

    if (!helpers->len) {
        return true;
    }
    if ((directory_fd = open(directory, O_DIRECTORY | O_NOFOLLOW)) < 0 ||
        (listen_fd = socket(AF_UNIX, SOCK_STREAM, 0)) < 0 ||
        !listen_in_directory(listen_fd, directory_fd) || (pid = fork()) < 0) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "cannot serve %s/" VIRT_IMAGE_SOCKET
                           ", so a restore is eager: %s",
                           directory, g_strerror(errno));
    }
    if (!pid) {
        detach_from_hook();
        serve_until_done(listen_fd, helpers);
        unlinkat(directory_fd, VIRT_IMAGE_SOCKET, 0);
        _exit(EXIT_SUCCESS);
    }
    return true;
}
