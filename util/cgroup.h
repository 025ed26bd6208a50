/*
 * This process's cgroups
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_CGROUP_H
#define UTIL_CGROUP_H

#include <stdbool.h>

/* @directory is a path under /sys/fs/cgroup, which need not exist. */
typedef void HaliteCgroupFn(void *opaque, const char *directory, bool is_v2);

/*
 * Call @fn for each cgroup that @controller can limit the process through: its
 * own and all ancestors, in v1 and v2.  @membership is the content of
 * /proc/self/cgroup, or NULL.
 */
void halite_cgroup_foreach(const char *membership, const char *controller,
                           HaliteCgroupFn *fn, void *opaque);

#endif
