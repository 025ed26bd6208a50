/*
 * The sizes that determine the memory of either end, fitted to the budget
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_LIMITS_H
#define MIGRATE_MIG_TRANSPORT_LIMITS_H

#include "util/budget.h"

/* Batches that the source allocates in addition to one per worker */
#define HMIG_EXTRA_BATCH_COUNT 2

typedef enum HmigSide {
    HMIG_SIDE_SOURCE,
    HMIG_SIDE_DESTINATION,
} HmigSide;

typedef struct HmigLimits {
    HmigSide side;
    uint32_t page_count;
    uint64_t history_size; /* it also bounds batches, frames and workspaces */
    uint64_t queue_size; /* bytes of frames; see hmig_limits_get_queue_size() */
    unsigned worker_count; /* compressing threads */
    int max_level;
} HmigLimits;

/* The limits with ample memory.  @level is the parameter mig-level. */
HmigLimits hmig_limits_get_preferred(HmigSide side, uint32_t page_count,
                                     uint64_t history_size, int level);

/* Return the maximum number of slots that one batch uses. */
uint32_t hmig_limits_get_batch_slots(const HmigLimits *limits);
size_t hmig_limits_get_queue_size(const HmigLimits *limits);
size_t hmig_limits_get_workspace_size(const HmigLimits *limits);

/*
 * Return the maximum bytes that a sender or receiver allocates within @limits.
 */
uint64_t hmig_limits_get_memory_size(const HmigLimits *limits);

/* The same, once @limits have been reduced as far as possible. */
uint64_t hmig_limits_get_min_memory_size(const HmigLimits *limits);

/* Reduce @limits until they need at most @memory_size bytes, or the minimum. */
void hmig_limits_reduce(HmigLimits *limits, uint64_t memory_size);

/*
 * @reservation already includes the minimum.  Add optional memory to it, and
 * reduce @limits to the result.
 */
void hmig_limits_reserve_optional(HmigLimits *limits,
                                  HaliteReservation *reservation);

#endif
