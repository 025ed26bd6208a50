/*
 * Guest agent: run shell commands that arrive on a virtio-serial port
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

/*
 * A request is "TAG COMMAND" and a NUL.  The reply is the line
 * "TAG STATUS STDOUT-BYTES STDERR-BYTES" and then both outputs.  There is no
 * connection state.  After a migration, the destination host uses the tag to
 * skip replies to requests of the source host.
 */

#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT_NAME "org.halite.agent\n"
#define RETRY_INTERVAL_US 50000

static int open_port(void)
{
    glob_t ports;
    int fd = -1;

    glob("/sys/class/virtio-ports/*/name", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc && fd < 0; i++) {
        FILE *file = fopen(ports.gl_pathv[i], "re");
        char name[sizeof(PORT_NAME)], device[PATH_MAX];

        if (!file) {
            continue;
        }
        if (fgets(name, sizeof(name), file) && !strcmp(name, PORT_NAME)) {
            *strrchr(ports.gl_pathv[i], '/') = 0;
            snprintf(device, sizeof(device), "/dev/%s",
                     basename(ports.gl_pathv[i]));
            fd = open(device, O_RDWR | O_CLOEXEC);
        }
        fclose(file);
    }
    globfree(&ports);
    return fd;
}

static int run_command(const char *command, int stdout_fd, int stderr_fd)
{
    pid_t child_pid = fork();
    int status;

    if (child_pid == 0) {
        setsid();
        dup2(stdout_fd, STDOUT_FILENO);
        dup2(stderr_fd, STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(127);
    }
    if (child_pid < 0 || waitpid(child_pid, &status, 0) < 0) {
        err(1, "cannot run %s", command);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static void send_output(FILE *port, int fd, off_t size)
{
    if (size) {
        void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

        if (data == MAP_FAILED) {
            err(1, "cannot map a command's output");
        }
        fwrite(data, 1, size, port);
        munmap(data, size);
    }
    close(fd);
}

/*
 * Capture the output in memfds.  A pipe would not reach end of file while a
 * background job keeps it open.
 */
static void handle_request(FILE *port, const char *tag, const char *command)
{
    int stdout_fd = memfd_create("stdout", MFD_CLOEXEC);
    int stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
    int status = run_command(command, stdout_fd, stderr_fd);
    off_t stdout_size = lseek(stdout_fd, 0, SEEK_END);
    off_t stderr_size = lseek(stderr_fd, 0, SEEK_END);

    fprintf(port, "%s %d %ld %ld\n", tag, status, stdout_size, stderr_size);
    send_output(port, stdout_fd, stdout_size);
    send_output(port, stderr_fd, stderr_size);
    fflush(port);
}

int main(void)
{
    FILE *request_stream, *reply_stream;
    char *request = NULL;
    size_t capacity = 0;
    int fd;

    while ((fd = open_port()) < 0) {
        usleep(RETRY_INTERVAL_US);
    }
    request_stream = fdopen(fd, "r");
    reply_stream = fdopen(fd, "w");
    if (!request_stream || !reply_stream || !freopen("/dev/null", "r", stdin)) {
        err(1, "cannot open streams");
    }

    for (;;) {
        ssize_t length = getdelim(&request, &capacity, 0, request_stream);
        char *command = request;

        if (ferror(request_stream)) {
            err(1, "cannot read the port");
        }
        /* The port reads as end of file while no host is connected. */
        if (length <= 0 || request[length - 1]) {
            clearerr(request_stream);
            usleep(RETRY_INTERVAL_US);
        } else if (strsep(&command, " ") && command) {
            handle_request(reply_stream, request, command);
        }
    }
}
