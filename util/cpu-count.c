/*
 * The number of CPUs that this process may use
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/cpu-count.h"

#include <glib.h>
#include <sched.h>
#include <stdint.h>

#include "util/cgroup.h"

typedef struct QuotaReader {
    const char *root_directory;
    unsigned cpu_count;
} QuotaReader;

/* Return an empty string if the file cannot be read. */
static char *read_file(const QuotaReader *reader, const char *directory,
                       const char *name)
{
    g_autofree char *path =
        g_strconcat(reader->root_directory, directory, "/", name, nullptr);
    char *content;

    return g_file_get_contents(path, &content, nullptr, nullptr) ? content
                                                                 : g_strdup("");
}

/* Without a limit, the quota is "max" in v2 and -1 in v1. */
static void apply_quota(void *opaque, const char *directory, bool is_v2)
{
    QuotaReader *reader = opaque;
    g_autofree char *quota_text =
        read_file(reader, directory, is_v2 ? "cpu.max" : "cpu.cfs_quota_us");
    g_autofree char *v1_period_text =
        is_v2 ? nullptr : read_file(reader, directory, "cpu.cfs_period_us");
    char *quota_end;
    int64_t quota_us = g_ascii_strtoll(quota_text, &quota_end, 10);
    int64_t period_us =
        g_ascii_strtoll(v1_period_text ?: quota_end, nullptr, 10);

    if (quota_us > 0 && period_us > 0) {
        reader->cpu_count =
            MIN(reader->cpu_count, (quota_us - 1) / period_us + 1);
    }
}

unsigned halite_read_cpu_quota(const char *root_directory)
{
    QuotaReader reader = { root_directory, UINT_MAX };
    g_autofree char *membership = read_file(&reader, "/proc/self", "cgroup");

    halite_cgroup_foreach(membership, "cpu", apply_quota, &reader);
    return reader.cpu_count;
}

unsigned halite_get_cpu_count(void)
{
    cpu_set_t cpus[8]; /* Linux supports 8,192 CPUs */
    unsigned quota = halite_read_cpu_quota("");

    if (sched_getaffinity(0, sizeof(cpus), cpus)) {
        return 1;
    }
    return MIN((unsigned)CPU_COUNT_S(sizeof(cpus), cpus), quota);
}
