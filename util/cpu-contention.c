/*
 * Detect CPU contention, so that background threads can back off
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/cpu-contention.h"

#include <sched.h>
#include <sys/resource.h>

long halite_get_preemption_count(void)
{
    struct rusage usage = { 0 };

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

bool halite_cpu_is_contended(long preemption_count)
{
    sched_yield();
    return halite_get_preemption_count() != preemption_count;
}
