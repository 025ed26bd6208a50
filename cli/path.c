/*
 * Resolve a path of which other users may control any component
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * fs.protected_symlinks covers only sticky directories, and openat2() can only
 * refuse all links.  So this walks the path, one descriptor for each component.
 */
#include "cli/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/error.h"

constexpr unsigned LINK_COUNT_MAX = 40; /* the kernel's MAXSYMLINKS */

typedef struct PathWalk {
    CliPath *path;
    GString *remainder; /* the components after path->name */
    unsigned link_count;
    char *untrusted_link; /* the first one followed, or NULL */
    uid_t untrusted_uid;
} PathWalk;

static bool is_trusted_uid(uid_t uid)
{
    return uid == 0 || uid == geteuid();
}

static void replace_fd(int *fd, int new_fd)
{
    if (*fd >= 0) {
        close(*fd);
    }
    *fd = new_fd;
}

static bool fail_with_errno(const CliPath *path, int error_number,
                            GError **error)
{
    errno = error_number;
    return halite_fail_errno(error, path->text);
}

static bool reject_untrusted_link(const PathWalk *walk, GError **error)
{
    return halite_fail(error, HALITE_ERROR_SYSTEM,
                       "%s: symbolic link '%s' belongs to uid %u, and leads to "
                       "a file or directory of another user; give the "
                       "target's own path",
                       walk->path->text, walk->untrusted_link,
                       walk->untrusted_uid);
}

static bool check_link_owner(PathWalk *walk, GError **error)
{
    const CliPath *path = walk->path;

    /* A user other than the owner may have created one of the hard links. */
    if (path->stat.st_nlink > 1) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "%s: symbolic link '%s' has several hard links "
                           "(%ju); give the target's own path",
                           path->text, path->name,
                           (uintmax_t)path->stat.st_nlink);
    }
    if (is_trusted_uid(path->stat.st_uid)) {
        return true;
    }
    if (!walk->untrusted_link) {
        walk->untrusted_link = g_strdup(path->name);
        walk->untrusted_uid = path->stat.st_uid;
    }
    return walk->untrusted_uid == path->stat.st_uid ||
           reject_untrusted_link(walk, error);
}

/* A link in /proc/PID/fd to a pipe or a socket has no path as its target. */
static bool follow_descriptor_link(CliPath *path)
{
    struct statfs filesystem;
    struct stat target;
    int fd;

    if (fstatfs(path->directory_fd, &filesystem) ||
        filesystem.f_type != PROC_SUPER_MAGIC) {
        return false;
    }
    fd = openat(path->directory_fd, path->name, O_PATH | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &target) || S_ISREG(target.st_mode) ||
        S_ISDIR(target.st_mode)) {
        replace_fd(&fd, -1);
        return false;
    }
    replace_fd(&path->fd, fd);
    path->stat = target;
    path->inherited = true;
    return true;
}

/* Prepend the target of the link path->fd to the remaining components. */
static bool expand_link(PathWalk *walk, GError **error)
{
    CliPath *path = walk->path;
    char target[PATH_MAX];
    ssize_t length = readlinkat(path->fd, "", target, sizeof(target));

    if (length < 0) {
        return halite_fail_errno(error, path->text);
    }
    if (++walk->link_count > LINK_COUNT_MAX) {
        return fail_with_errno(path, ELOOP, error);
    }
    g_string_prepend_len(walk->remainder, target, length);
    if (walk->remainder->str[0] == '/') {
        replace_fd(&path->directory_fd, open("/", O_PATH | O_CLOEXEC));
    }
    return true;
}

/* Move the next component to path->name.  A trailing slash counts as "/.". */
static void pop_component(PathWalk *walk)
{
    const char *remainder = walk->remainder->str;
    size_t start = strspn(remainder, "/");
    size_t length = strcspn(remainder + start, "/");

    g_free(walk->path->name);
    walk->path->name =
        length ? g_strndup(remainder + start, length) : g_strdup(".");
    g_string_erase(walk->remainder, 0, start + length);
}

static bool walk_components(PathWalk *walk, GError **error)
{
    CliPath *path = walk->path;

    for (;;) {
        bool is_last;

        pop_component(walk);
        is_last = !walk->remainder->len;
        replace_fd(&path->fd, -1);
        path->fd = openat(path->directory_fd, path->name,
                          O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (path->fd < 0 || fstat(path->fd, &path->stat)) {
            path->stat = (struct stat){ 0 };
            return (is_last && errno == ENOENT) ||
                   halite_fail_errno(error, path->text);
        }
        if (S_ISLNK(path->stat.st_mode)) {
            if (!check_link_owner(walk, error)) {
                return false;
            }
            if (is_last && follow_descriptor_link(path)) {
                return true;
            }
            if (!expand_link(walk, error)) {
                return false;
            }
        } else if (is_last) {
            return true;
        } else {
            replace_fd(&path->directory_fd, g_steal_fd(&path->fd));
        }
    }
}

static bool check_link_target(const PathWalk *walk, GError **error)
{
    const CliPath *path = walk->path;
    struct stat directory;

    return !walk->untrusted_link ||
           (!fstat(path->directory_fd, &directory) &&
            directory.st_uid == walk->untrusted_uid &&
            (path->fd < 0 || path->stat.st_uid == walk->untrusted_uid)) ||
           reject_untrusted_link(walk, error);
}

bool cli_path_resolve(CliPath *path, const char *text, GError **error)
{
    g_autoptr(GString) remainder = g_string_new(text);
    PathWalk walk = { path, remainder };
    bool ok;

    *path = (CliPath){
        .text = g_strdup(text),
        .directory_fd = open(*text == '/' ? "/" : ".", O_PATH | O_CLOEXEC),
        .fd = -1,
    };
    if (path->directory_fd < 0 || !*text) {
        return fail_with_errno(path, *text ? errno : ENOENT, error);
    }
    ok = walk_components(&walk, error) && check_link_target(&walk, error);
    g_free(walk.untrusted_link);
    return ok;
}

char *cli_path_get_alias(const CliPath *path)
{
    return g_strdup_printf("/proc/self/fd/%d", path->fd);
}

/* Another user's FIFO could block this process, or receive guest memory. */
static bool check_special_file(const CliPath *path, GError **error)
{
    const struct stat *st = &path->stat;

    return S_ISREG(st->st_mode) || S_ISDIR(st->st_mode) || path->inherited ||
           (is_trusted_uid(st->st_uid) && st->st_nlink == 1) ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "%s: not a regular file, and another user may control "
                       "it (owner uid %u, %ju hard links)",
                       path->text, st->st_uid, (uintmax_t)st->st_nlink);
}

int cli_path_open(const CliPath *path, int flags, GError **error)
{
    g_autofree char *alias = cli_path_get_alias(path);
    int fd;

    if (path->fd < 0) {
        fail_with_errno(path, ENOENT, error);
        return -1;
    }
    if (!check_special_file(path, error)) {
        return -1;
    }
    fd = open(alias, flags | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) {
        fail_with_errno(path, errno, error);
    }
    return fd;
}

void cli_path_clear(CliPath *path)
{
    if (path->text) {
        replace_fd(&path->fd, -1);
        replace_fd(&path->directory_fd, -1);
        g_clear_pointer(&path->name, g_free);
        g_clear_pointer(&path->text, g_free);
    }
}
