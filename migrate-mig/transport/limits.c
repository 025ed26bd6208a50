/*
 * The sizes that determine the memory of either end, fitted to the budget
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/limits.h"

#include "migrate-mig/codec/batch.h"
#include "migrate-mig/codec/history.h"
#include "migrate-mig/trace-hooks.h"
#include "migrate-mig/transport/frame-pool.h"
#include "util/cpu-count.h"
#include "util/thread.h"

static constexpr uint64_t MIB = 1ULL << 20;
static constexpr unsigned WORKERS_MAX = 8;
static constexpr int MIN_MAX_LEVEL =
    2; /* its workspace is hardly larger than level 1's */

/* The source allocates a frame before it knows how well that compresses. */
static constexpr uint64_t SOURCE_QUEUE_SIZE = 256 * MIB;
static constexpr uint64_t DESTINATION_QUEUE_SIZE = 64 * MIB;

/*
 * The source has the encoder's arrays, the page order, and the bitmaps of the
 * guest's free lists.  The destination has two bitmaps.
 */
static constexpr uint64_t SOURCE_BYTES_PER_PAGE = 16;
static constexpr uint64_t DESTINATION_BYTES_PER_PAGE = 1;

/* The encoder's chunk, the rejections, and small allocations */
static constexpr uint64_t FIXED_SIZE = 2 * MIB;

HmigLimits hmig_limits_get_preferred(HmigSide side, uint32_t page_count,
                                     uint64_t history_size, int level)
{
    bool is_source = side == HMIG_SIDE_SOURCE;

    return (HmigLimits){
        .side = side,
        .page_count = page_count,
        .history_size = history_size,
        .queue_size = is_source ? SOURCE_QUEUE_SIZE : DESTINATION_QUEUE_SIZE,
        .worker_count =
            is_source ? MIN(halite_get_cpu_count(), WORKERS_MAX) : 1,
        .max_level = level ?: HMIG_LEVEL_MAX,
    };
}

uint32_t hmig_limits_get_batch_slots(const HmigLimits *limits)
{
    return hmig_history_get_batch_slots(
        hmig_history_count_slots(limits->history_size));
}

size_t hmig_limits_get_queue_size(const HmigLimits *limits)
{
    size_t frame_size =
        hmig_batch_get_max_frame_size(hmig_limits_get_batch_slots(limits));

    return MAX(limits->queue_size, hmig_frame_pool_get_min_limit(frame_size));
}

size_t hmig_limits_get_workspace_size(const HmigLimits *limits)
{
    size_t section_size =
        hmig_batch_get_max_size(hmig_limits_get_batch_slots(limits));

    return limits->side == HMIG_SIDE_SOURCE
               ? hmig_compressor_get_compress_workspace_size(limits->max_level,
                                                             section_size)
               : hmig_compressor_get_decompress_workspace_size(section_size);
}

uint64_t hmig_limits_get_memory_size(const HmigLimits *limits)
{
    uint64_t batch_size =
        hmig_batch_get_memory_size(hmig_limits_get_batch_slots(limits));
    uint64_t worker_size = batch_size + hmig_limits_get_workspace_size(limits) +
                           HALITE_THREAD_STACK_SIZE;
    uint64_t size = FIXED_SIZE + limits->history_size +
                    hmig_limits_get_queue_size(limits) +
                    limits->worker_count * worker_size;

    if (limits->side == HMIG_SIDE_SOURCE) {
        return size + HMIG_EXTRA_BATCH_COUNT * batch_size +
               (uint64_t)limits->page_count * SOURCE_BYTES_PER_PAGE;
    }
    return size + (uint64_t)limits->page_count * DESTINATION_BYTES_PER_PAGE;
}

static HmigLimits get_minimum(HmigLimits limits)
{
    limits.history_size = HMIG_HISTORY_MIN;
    limits.queue_size = 0;
    limits.worker_count = 1;
    limits.max_level = MIN(limits.max_level, MIN_MAX_LEVEL);
    return limits;
}

uint64_t hmig_limits_get_min_memory_size(const HmigLimits *limits)
{
    HmigLimits minimum = get_minimum(*limits);

    return hmig_limits_get_memory_size(&minimum);
}

/* Apply the reduction that saves the most memory; return false if none does. */
static bool reduce_once(HmigLimits *limits)
{
    HmigLimits minimum = get_minimum(*limits);
    HmigLimits candidates[] = { *limits, *limits, *limits, *limits };
    uint64_t best_size = hmig_limits_get_memory_size(limits);
    bool is_reduced = false;

    candidates[0].history_size =
        MAX(limits->history_size / 4 * 3, minimum.history_size);
    candidates[1].queue_size = limits->queue_size / 2;
    candidates[2].worker_count =
        MAX(limits->worker_count / 2, minimum.worker_count);
    /* Levels 4 and 5 have equal workspaces, and so have 6 and 7. */
    candidates[3].max_level = MAX(limits->max_level - 2, minimum.max_level);
    for (size_t i = 0; i < G_N_ELEMENTS(candidates); i++) {
        uint64_t size = hmig_limits_get_memory_size(&candidates[i]);

        if (size < best_size) {
            best_size = size;
            *limits = candidates[i];
            is_reduced = true;
        }
    }
    return is_reduced;
}

void hmig_limits_reduce(HmigLimits *limits, uint64_t memory_size)
{
    while (hmig_limits_get_memory_size(limits) > memory_size) {
        if (!reduce_once(limits)) {
            *limits = get_minimum(*limits);
            break;
        }
    }
}

void hmig_limits_reserve_optional(HmigLimits *limits,
                                  HaliteReservation *reservation)
{
    uint64_t min_size = hmig_limits_get_min_memory_size(limits);
    uint64_t optional_size = hmig_limits_get_memory_size(limits) - min_size;

    optional_size =
        MIB * halite_budget_reserve_optional(reservation, MIB,
                                             (optional_size + MIB - 1) / MIB);
    hmig_limits_reduce(limits, min_size + optional_size);
    trace_halite_mig_limits_reserve(min_size + optional_size,
                                    limits->history_size,
                                    hmig_limits_get_queue_size(limits),
                                    limits->worker_count, limits->max_level);
}
