/*
 * Memory available below the cgroup, host and RLIMIT_MEMLOCK limits
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/headroom.h"

#include <glib.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/resource.h>

#include "util/cgroup.h"
#include "util/trace-hooks.h"

/* cgroup v1 reports "no limit" as a number above this. */
static constexpr uint64_t UNLIMITED = 1ULL << 62;

typedef struct CgroupFiles {
    const char *limit, *throttle_limit, *usage;
    const char *swap_limit, *swap_usage;
    const char *active_file_key, *inactive_file_key;
    bool swap_includes_memory;
} CgroupFiles;

static const CgroupFiles cgroup_v1_files = {
    .limit = "memory.limit_in_bytes",
    .usage = "memory.usage_in_bytes",
    .swap_limit = "memory.memsw.limit_in_bytes",
    .swap_usage = "memory.memsw.usage_in_bytes",
    .active_file_key = "\ntotal_active_file ",
    .inactive_file_key = "\ntotal_inactive_file ",
    .swap_includes_memory = true,
};

static const CgroupFiles cgroup_v2_files = {
    .limit = "memory.max",
    .throttle_limit = "memory.high",
    .usage = "memory.current",
    .swap_limit = "memory.swap.max",
    .swap_usage = "memory.swap.current",
    .active_file_key = "\nactive_file ",
    .inactive_file_key = "\ninactive_file ",
};

typedef struct HeadroomReader {
    const char *root_directory;
    HaliteHeadroom headroom; /* @hard_size does not include swap yet */
    uint64_t free_swap_size;
    uint64_t memsw_headroom; /* below cgroup v1's memory+swap limit */
} HeadroomReader;

static char *read_file(HeadroomReader *reader, const char *directory,
                       const char *name)
{
    g_autofree char *path =
        g_strconcat(reader->root_directory, directory, "/", name, nullptr);
    g_autoptr(GError) error = nullptr;
    char *content = nullptr;

    if (!g_file_get_contents(path, &content, nullptr, &error) &&
        error->code != G_FILE_ERROR_NOENT) {
        trace_halite_budget_file_unreadable(path, error->message);
        reader->headroom.soft_size = 0;
    }
    return content;
}

/*
 * Return the number after @key in @text, or @default_value if there is none or
 * @text is NULL.
 */
static uint64_t parse_field(const char *text, const char *key, unsigned base,
                            uint64_t default_value)
{
    const char *field = text ? strstr(text, key) : nullptr;
    uint64_t value;
    char *end;

    if (!field) {
        return default_value;
    }
    field += strlen(key);
    value = g_ascii_strtoull(field, &end, base);
    return end == field ? default_value : value;
}

static uint64_t read_number(HeadroomReader *reader, const char *directory,
                            const char *name, uint64_t default_value)
{
    g_autofree char *text = name ? read_file(reader, directory, name) : nullptr;

    return MIN(parse_field(text, "", 10, default_value), UNLIMITED);
}

static void apply_limit(HaliteHeadroom *headroom, const char *name,
                        uint64_t limit, uint64_t usage)
{
    uint64_t remaining_size = halite_subtract_saturating(limit, usage);

    headroom->soft_size = MIN(headroom->soft_size, remaining_size);
    if (remaining_size < headroom->hard_size) {
        headroom->hard_size = remaining_size;
        headroom->limit_name = name;
        headroom->limit_size = limit;
    }
}

static void read_cgroup(void *opaque, const char *directory, bool is_v2)
{
    HeadroomReader *reader = opaque;
    const CgroupFiles *files = is_v2 ? &cgroup_v2_files : &cgroup_v1_files;
    uint64_t limit = read_number(reader, directory, files->limit, UNLIMITED);
    uint64_t throttle_limit =
        read_number(reader, directory, files->throttle_limit, UNLIMITED);
    uint64_t swap_limit =
        read_number(reader, directory, files->swap_limit, UNLIMITED);
    uint64_t page_cache_size, usage, swap_usage;
    g_autofree char *stat = nullptr;

    if (MIN(MIN(limit, throttle_limit), swap_limit) == UNLIMITED) {
        return;
    }
    /* Page cache is reclaimable.  These LRU lists do not include shmem. */
    stat = read_file(reader, directory, "memory.stat");
    page_cache_size = parse_field(stat, files->active_file_key, 10, 0) +
                      parse_field(stat, files->inactive_file_key, 10, 0);
    usage = halite_subtract_saturating(
        read_number(reader, directory, files->usage, 0), page_cache_size);
    apply_limit(&reader->headroom, "the cgroup's memory limit", limit, usage);
    reader->headroom.soft_size =
        MIN(reader->headroom.soft_size,
            halite_subtract_saturating(throttle_limit, usage));

    swap_usage = read_number(reader, directory, files->swap_usage, 0);
    if (files->swap_includes_memory) {
        reader->memsw_headroom =
            MIN(reader->memsw_headroom,
                halite_subtract_saturating(
                    swap_limit,
                    halite_subtract_saturating(swap_usage, page_cache_size)));
        if (!read_number(reader, directory, "memory.swappiness", 1)) {
            reader->free_swap_size = 0;
        }
    } else {
        reader->free_swap_size =
            MIN(reader->free_swap_size,
                halite_subtract_saturating(swap_limit, swap_usage));
    }
}

static void read_cgroups(HeadroomReader *reader)
{
    g_autofree char *membership = read_file(reader, "/proc/self", "cgroup");

    halite_cgroup_foreach(membership, "memory", read_cgroup, reader);
}

static uint64_t parse_kib_field(const char *text, const char *key)
{
    return MIN(parse_field(text, key, 10, 0), UNLIMITED >> 10) << 10;
}

static void read_host_memory(HeadroomReader *reader)
{
    g_autofree char *meminfo = read_file(reader, "/proc", "meminfo");
    uint64_t total_size = parse_kib_field(meminfo, "MemTotal:");

    if (total_size) {
        apply_limit(&reader->headroom, "the host's memory", total_size,
                    halite_subtract_saturating(
                        total_size, parse_kib_field(meminfo, "MemAvailable:")));
        reader->free_swap_size = parse_kib_field(meminfo, "SwapFree:");
    }
}

static void read_memlock_limit(HeadroomReader *reader)
{
    g_autofree char *status = read_file(reader, "/proc/self", "status");
    struct rlimit limit;

    if (!(parse_field(status, "\nCapEff:", 16, 0) & 1ULL << CAP_IPC_LOCK) &&
        !getrlimit(RLIMIT_MEMLOCK, &limit)) {
        apply_limit(&reader->headroom, "RLIMIT_MEMLOCK", limit.rlim_cur,
                    parse_kib_field(status, "\nVmLck:"));
    }
}

HaliteHeadroom halite_headroom_read(const char *root_directory,
                                    bool memory_locked)
{
    HeadroomReader reader = {
        .root_directory = root_directory,
        .headroom = { UNLIMITED, UNLIMITED, "the address space", UNLIMITED },
        .memsw_headroom = UNLIMITED,
    };
    HaliteHeadroom *headroom = &reader.headroom;

    read_host_memory(&reader);
    read_cgroups(&reader);
    if (memory_locked) {
        read_memlock_limit(&reader);
    } else {
        headroom->hard_size += reader.free_swap_size;
    }
    headroom->hard_size = MIN(headroom->hard_size, reader.memsw_headroom);
    headroom->soft_size = MIN(headroom->soft_size, headroom->hard_size);
    return *headroom;
}

uint64_t halite_get_process_rss(void)
{
    g_autofree char *status = read_file(
        &(HeadroomReader){ .root_directory = "" }, "/proc/self", "status");

    return parse_kib_field(status, "\nRssAnon:") +
           parse_kib_field(status, "\nRssShmem:");
}
