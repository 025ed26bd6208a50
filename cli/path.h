/*
 * Resolve a path of which other users may control any component
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_PATH_H
#define CLI_PATH_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* The descriptors are O_PATH, so a later rename cannot redirect their use. */
typedef struct CliPath {
    char *text; /* as given, for messages; NULL until resolved */
    int directory_fd;
    char *name; /* in @directory_fd; not a symbolic link, unless @inherited */
    int fd;     /* -1 if @name does not exist */
    struct stat stat; /* of @fd */
    bool inherited;   /* an open pipe or device, as named by /dev/fd/N */
} CliPath;

/*
 * A symbolic link that belongs to neither root nor the caller is followed only
 * to a file and a directory that belong to the link's owner.  The last
 * component of @text need not exist.
 */
[[nodiscard]] bool cli_path_resolve(CliPath *path, const char *text,
                                    GError **error);

/*
 * Open the resolved file with @flags, and return the descriptor or -1.  Fails
 * for a FIFO or a device that another user may have created.
 */
[[nodiscard]] int cli_path_open(const CliPath *path, int flags, GError **error);

/* Return the /proc/self/fd path of the resolved file, which is race-free. */
char *cli_path_get_alias(const CliPath *path);

void cli_path_clear(CliPath *path);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CliPath, cli_path_clear)

#endif
