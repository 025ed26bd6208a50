/*
 * Create or replace an output file atomically
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/output-file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "util/error.h"

#define QEMU_STREAM_MAGIC "QEVM"

/* Truncate the output's name to this, so the temporary name fits NAME_MAX. */
constexpr int TEMPORARY_PREFIX_MAX = 200;

/* The output whose temporary file exists, for the signal handler */
static CliOutputFile *_Atomic uncommitted_output;

static void remove_temporary(void)
{
    CliOutputFile *out = uncommitted_output;

    if (out) {
        unlinkat(out->path.directory_fd, out->temporary_name, 0);
        uncommitted_output = nullptr;
    }
}

static void handle_fatal_signal(int signal_number)
{
    remove_temporary();
    raise(signal_number);
}

static int create_temporary(CliOutputFile *out, GError **error)
{
    static const int fatal_signals[] = { SIGHUP, SIGINT, SIGTERM, SIGXFSZ };
    struct sigaction action = { .sa_handler = handle_fatal_signal,
                                .sa_flags = SA_RESETHAND },
                     old_action;
    int fd;

    for (size_t i = 0; i < G_N_ELEMENTS(fatal_signals); i++) {
        if (!sigaction(fatal_signals[i], nullptr, &old_action) &&
            old_action.sa_handler != SIG_IGN) {
            sigaction(fatal_signals[i], &action, nullptr);
        }
    }
    out->temporary_name =
        g_strdup_printf("%.*s.%08x%08x", TEMPORARY_PREFIX_MAX, out->path.name,
                        g_random_int(), g_random_int());
    /* Mode 0600, because the file contains guest memory. */
    fd = openat(out->path.directory_fd, out->temporary_name,
                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) {
        (void)halite_fail_errno(error, out->path.text);
    } else {
        uncommitted_output = out;
    }
    return fd;
}

static int open_output_fd(CliOutputFile *out, const char *path, GError **error)
{
    if (!g_str_equal(path, "-")) {
        if (!cli_path_resolve(&out->path, path, error)) {
            return -1;
        }
        return out->path.fd < 0 || S_ISREG(out->path.stat.st_mode)
                   ? create_temporary(out, error)
                   : cli_path_open(&out->path, O_WRONLY, error);
    }
    if (isatty(STDOUT_FILENO)) {
        (void)halite_fail(
            error, HALITE_ERROR_SYSTEM,
            "standard output is a terminal, expected a file or a pipe");
        return -1;
    }
    return STDOUT_FILENO;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Return true for a Halite image, a libvirt save file or a migration stream. */
static bool is_saved_state(const CliPath *path)
{
    int fd = cli_path_open(path, O_RDONLY | O_NONBLOCK, nullptr);
    char magic[sizeof(HALITE_LIBVIRT_MAGIC)] = "";
    bool has_magic;

    if (fd < 0) {
        return false;
    }
    has_magic = pread(fd, magic, sizeof(magic) - 1, 0) > 0 &&
                (g_str_equal(magic, HALITE_LIBVIRT_MAGIC) ||
                 g_str_has_prefix(magic, QEMU_STREAM_MAGIC) ||
                 halite_file_has_magic(fd, 0));
    close(fd);
    return has_magic;
}

static bool check_overwrite(const CliOutputFile *out,
                            const struct stat *input_stat, GError **error)
{
    const struct stat *st = &out->path.stat;
    bool has_data =
        S_ISBLK(st->st_mode) || (S_ISREG(st->st_mode) && st->st_size);

    return !has_data || is_same_file(st, input_stat) ||
           is_saved_state(&out->path) ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "%s exists, and is neither the input nor a saved "
                       "state; use --force to overwrite it",
                       out->path.text);
}

/*
 * Preserve the owner of the replaced file only if that user also owns the
 * input, so that no user gains access to guest memory.
 */
static void preserve_owner(const CliOutputFile *out,
                           const struct stat *input_stat)
{
    const struct stat *st = &out->path.stat;

    if (out->temporary_name && out->path.fd >= 0 && !geteuid() &&
        st->st_uid == input_stat->st_uid) {
        /* If this fails, as with root_squash, mode 0600 still applies. */
        G_GNUC_UNUSED int ignored =
            fchown(fileno(out->file), st->st_uid, st->st_gid);
    }
}

bool cli_output_file_open(CliOutputFile *out, CliImage *image,
                          const CliOptions *options, GError **error)
{
    static char buffer[1 << 20];
    /*
     * Resolve the output before opening the input, which may be the same file,
     * so that check_unchanged() detects its deletion at any later time.
     */
    int fd = open_output_fd(out, options->operands[1], error);

    if (fd < 0) {
        return false;
    }
    out->file = fdopen(fd == STDOUT_FILENO ? dup(fd) : fd, "w");
    if (!out->file) {
        return halite_fail_errno(error, options->operands[1]);
    }
    setvbuf(out->file, buffer, _IOFBF, sizeof(buffer));
    if (!cli_image_open(image, options, true, error) ||
        (!options->force && !check_overwrite(out, &image->stat, error))) {
        return false;
    }
    preserve_owner(out, &image->stat);
    return true;
}

void cli_output_file_write(CliOutputFile *out, const void *data, size_t size)
{
    if (!out->write_errno &&
        fwrite_unlocked(data, 1, size, out->file) != size) {
        out->write_errno = errno;
    }
}

static bool set_write_error(const CliOutputFile *out, int error_number,
                            GError **error)
{
    return halite_fail(
        error, HALITE_ERROR_SYSTEM, "%s: cannot write the output: %s",
        out->path.text ?: "standard output", g_strerror(error_number));
}

bool cli_output_file_check(const CliOutputFile *out, GError **error)
{
    return !out->write_errno || set_write_error(out, out->write_errno, error);
}

/*
 * Fail if @path was created, deleted or rewritten since it was resolved.
 * libvirt deletes a managed save when it restores the guest, and recreating
 * that file would bring back stale RAM.
 */
static bool check_unchanged(const CliPath *path, GError **error)
{
    const struct stat *old_stat = &path->stat;
    struct stat new_stat;

    if (fstatat(path->directory_fd, path->name, &new_stat, AT_SYMLINK_NOFOLLOW)
            ? path->fd < 0
            : path->fd >= 0 && is_same_file(&new_stat, old_stat) &&
                  new_stat.st_mtim.tv_sec == old_stat->st_mtim.tv_sec &&
                  new_stat.st_mtim.tv_nsec == old_stat->st_mtim.tv_nsec) {
        return true;
    }
    return halite_fail(error, HALITE_ERROR_SYSTEM,
                       "%s was %s by another process", path->text,
                       path->fd < 0 ? "created" : "deleted or rewritten");
}

static bool rename_temporary(CliOutputFile *out, GError **error)
{
    int directory_fd = out->path.directory_fd;

    if (renameat(directory_fd, out->temporary_name, directory_fd,
                 out->path.name)) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "cannot rename temporary file '%s' to %s: %s",
                           out->temporary_name, out->path.text,
                           g_strerror(errno));
    }
    uncommitted_output = nullptr;
    /* Best effort: syncing a directory requires read permission on it. */
    directory_fd = openat(directory_fd, ".", O_RDONLY | O_CLOEXEC);
    if (directory_fd >= 0) {
        fsync(directory_fd);
        close(directory_fd);
    }
    return true;
}

bool cli_output_file_commit(CliOutputFile *out, GError **error)
{
    if (!cli_output_file_check(out, error)) {
        return false;
    }
    if (fflush(out->file) || (fsync(fileno(out->file)) && errno != EINVAL)) {
        return set_write_error(out, errno, error);
    }
    return !out->temporary_name ||
           (check_unchanged(&out->path, error) && rename_temporary(out, error));
}

void cli_output_file_clear(CliOutputFile *out)
{
    remove_temporary();
    g_clear_pointer(&out->file, fclose);
    g_free(out->temporary_name);
    cli_path_clear(&out->path);
}
