/*
 * Detect CPU contention, so that background threads can back off
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_CPU_CONTENTION_H
#define UTIL_CPU_CONTENTION_H

#include <stdbool.h>

/*
 * SCHED_IDLE is not an alternative: a thread that is starved while it holds a
 * lock, in this process or in the kernel, would stall the vCPUs.
 */

/* Return the calling thread's count of involuntary context switches. */
long halite_get_preemption_count(void);

/*
 * Yield the CPU, and return whether the calling thread has been preempted since
 * it read @preemption_count; if so, it should sleep.  Call with no lock held.
 */
bool halite_cpu_is_contended(long preemption_count);

#endif
