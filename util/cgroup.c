/*
 * This process's cgroups
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/cgroup.h"

#include <glib.h>
#include <string.h>

/* A container may mount a subtree, so that only a prefix of @path exists. */
static void visit_ancestors(const char *mount_point, const char *path,
                            bool is_v2, HaliteCgroupFn *fn, void *opaque)
{
    g_autofree char *directory = g_build_filename(mount_point, path, nullptr);
    char *path_start = directory + strlen(mount_point);

    for (char *end = strchr(path_start, 0); end;
         end = strrchr(path_start, '/')) {
        *end = 0;
        fn(opaque, directory, is_v2);
    }
}

void halite_cgroup_foreach(const char *membership, const char *controller,
                           HaliteCgroupFn *fn, void *opaque)
{
    g_auto(GStrv) lines = g_strsplit(membership ?: "", "\n", 0);
    g_autofree char *v1_mount_point =
        g_strconcat("/sys/fs/cgroup/", controller, nullptr);

    /* Each line is "ID:CONTROLLER,...:PATH", with no controller for v2. */
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        g_auto(GStrv) controllers = nullptr;

        if (g_strv_length(fields) != 3) {
            continue;
        }
        controllers = g_strsplit(fields[1], ",", 0);
        if (!*controllers) {
            visit_ancestors("/sys/fs/cgroup", fields[2], true, fn, opaque);
        } else if (g_strv_contains((const char **)controllers, controller)) {
            visit_ancestors(v1_mount_point, fields[2], false, fn, opaque);
        }
    }
}
