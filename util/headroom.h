/*
 * Memory available below the cgroup, host and RLIMIT_MEMLOCK limits
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_HEADROOM_H
#define UTIL_HEADROOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct HaliteHeadroom {
    uint64_t hard_size; /* until OOM kill or mmap() failure; includes swap */
    uint64_t soft_size; /* until swapping or throttling; <= @hard_size */

    /* The limit that determines @hard_size */
    const char *limit_name;
    uint64_t limit_size;
} HaliteHeadroom;

static inline uint64_t halite_subtract_saturating(uint64_t minuend,
                                                  uint64_t subtrahend)
{
    return minuend > subtrahend ? minuend - subtrahend : 0;
}

/*
 * Read /proc and /sys/fs/cgroup under @root_directory, for cgroup v1 and v2
 * with all ancestors.  RLIMIT_MEMLOCK applies if @memory_locked.  If a file
 * exists but is unreadable (as under a security policy), @soft_size is 0.
 */
HaliteHeadroom halite_headroom_read(const char *root_directory,
                                    bool memory_locked);

/* Return this process's resident anonymous and shared memory, in bytes. */
uint64_t halite_get_process_rss(void);

#endif
