/*
 * Find the vCPU that caused a page fault
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * KVM passes most faults to a kernel worker thread, so that the guest can run
 * another task.  That worker is bound to the host CPU on which the vCPU ran.
 */
#include "halite/vcpu-resolver.h"

#include <string.h>

static constexpr unsigned PF_KTHREAD = 0x00200000;
static constexpr int NO_CPU = -1;

/* About ten times the cost of reading one vCPU's host CPU from /proc */
static constexpr int CACHE_TTL_US_PER_VCPU = 100;

struct HaliteVcpuResolver {
    GArray *vcpu_tids;
    GHashTable *worker_cpus; /* tid -> host CPU, or NO_CPU if not a worker */
    int *vcpu_cpus;          /* the host CPU on which each vCPU last ran */
    int64_t cache_expiry_us;
};

HaliteVcpuResolver *halite_vcpu_resolver_new(GArray *vcpu_tids)
{
    HaliteVcpuResolver *resolver = g_new(HaliteVcpuResolver, 1);

    *resolver = (HaliteVcpuResolver){
        .vcpu_tids = g_array_ref(vcpu_tids),
        .worker_cpus = g_hash_table_new(nullptr, nullptr),
        .vcpu_cpus = g_new(int, vcpu_tids->len),
    };
    return resolver;
}

void halite_vcpu_resolver_free(HaliteVcpuResolver *resolver)
{
    g_array_unref(resolver->vcpu_tids);
    g_hash_table_unref(resolver->worker_cpus);
    g_free(resolver->vcpu_cpus);
    g_free(resolver);
}

/*
 * Return the host CPU on which thread @tid last ran, or NO_CPU.  In
 * proc_pid_stat(5), field 9 is the flags and field 39 the CPU; field 2 ends
 * with the last ')'.
 */
static int read_thread_cpu(int tid, bool is_kernel_thread)
{
    g_autofree char *path = g_strdup_printf(
        "/proc/%s%d/stat", is_kernel_thread ? "" : "self/task/", tid);
    g_autofree char *text = nullptr;
    g_auto(GStrv) fields = nullptr;

    if (!g_file_get_contents(path, &text, nullptr, nullptr) ||
        !strrchr(text, ')')) {
        return NO_CPU;
    }
    fields = g_strsplit(strrchr(text, ')'), " ", 0);
    if (g_strv_length(fields) <= 39 - 2 ||
        is_kernel_thread !=
            !!(g_ascii_strtoull(fields[9 - 2], nullptr, 10) & PF_KTHREAD)) {
        return NO_CPU;
    }
    return g_ascii_strtoll(fields[39 - 2], nullptr, 10);
}

static int get_worker_cpu(HaliteVcpuResolver *resolver, int tid)
{
    gpointer key = GINT_TO_POINTER(tid), cpu;

    if (!g_hash_table_lookup_extended(resolver->worker_cpus, key, nullptr,
                                      &cpu)) {
        cpu = GINT_TO_POINTER(read_thread_cpu(tid, true));
        g_hash_table_insert(resolver->worker_cpus, key, cpu);
    }
    return GPOINTER_TO_INT(cpu);
}

/* Return the index of the only vCPU on host CPU @cpu, or -1. */
static int find_vcpu_on_cpu(HaliteVcpuResolver *resolver, int cpu)
{
    unsigned vcpu_count = resolver->vcpu_tids->len;
    int64_t now_us = g_get_monotonic_time();
    int found_index = -1;

    if (now_us >= resolver->cache_expiry_us) {
        resolver->cache_expiry_us = now_us + vcpu_count * CACHE_TTL_US_PER_VCPU;
        for (unsigned i = 0; i < vcpu_count; i++) {
            resolver->vcpu_cpus[i] = read_thread_cpu(
                g_array_index(resolver->vcpu_tids, int, i), false);
        }
    }
    for (unsigned i = 0; i < vcpu_count; i++) {
        if (resolver->vcpu_cpus[i] == cpu) {
            if (found_index >= 0) {
                return -1;
            }
            found_index = i;
        }
    }
    return found_index;
}

int halite_vcpu_resolver_find_index(HaliteVcpuResolver *resolver, int tid)
{
    int cpu;

    for (unsigned i = 0; i < resolver->vcpu_tids->len; i++) {
        if (g_array_index(resolver->vcpu_tids, int, i) == tid) {
            return i;
        }
    }
    cpu = get_worker_cpu(resolver, tid);
    return cpu == NO_CPU ? -1 : find_vcpu_on_cpu(resolver, cpu);
}
