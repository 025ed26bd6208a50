/*
 * The number of CPUs that this process may use
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_CPU_COUNT_H
#define UTIL_CPU_COUNT_H

/*
 * Return the tightest CPU quota of the process's cgroups, in CPUs and rounded
 * up, or UINT_MAX.  Reads /proc and /sys/fs/cgroup under @root_directory.
 */
unsigned halite_read_cpu_quota(const char *root_directory);

/* Return the CPUs in the caller's affinity mask, or the quota if it is less. */
unsigned halite_get_cpu_count(void);

#endif
