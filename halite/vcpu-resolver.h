/*
 * Find the vCPU that caused a page fault
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_VCPU_RESOLVER_H
#define HALITE_VCPU_RESOLVER_H

#include <glib.h>

/* Not thread-safe: the caller serializes all calls. */
typedef struct HaliteVcpuResolver HaliteVcpuResolver;

/* @vcpu_tids holds each vCPU's thread id as an int.  Takes a reference. */
HaliteVcpuResolver *halite_vcpu_resolver_new(GArray *vcpu_tids);
void halite_vcpu_resolver_free(HaliteVcpuResolver *resolver);

/*
 * Return the index in @vcpu_tids of the vCPU that caused a fault in thread
 * @tid, or -1.
 */
int halite_vcpu_resolver_find_index(HaliteVcpuResolver *resolver, int tid);

#endif
