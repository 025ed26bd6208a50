/*
 * Choose the highest compression level that meets a time limit
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/level-control.h"

#include "migrate-mig/codec/compressor.h"

static constexpr double DECAY_FACTOR = 0.8;
/* Added to both sums, so that very small batches have little effect. */
static constexpr double PRIOR_S = 0.01;

static double get_nominal_duration_s(int level, size_t size)
{
    return hmig_level_get_cost(level) * 1e-9 * size;
}

int hmig_level_control_choose(const HmigLevelControl *level_control,
                              size_t size, double duration_s)
{
    double slowdown = (level_control->measured_s + PRIOR_S) /
                      (level_control->nominal_s + PRIOR_S);
    int level = HMIG_LEVEL_MAX;

    while (level > 1 &&
           get_nominal_duration_s(level, size) * slowdown > duration_s) {
        level--;
    }
    return level;
}

void hmig_level_control_record(HmigLevelControl *level_control, int level,
                               size_t size, double duration_s)
{
    level_control->nominal_s = level_control->nominal_s * DECAY_FACTOR +
                               get_nominal_duration_s(level, size);
    level_control->measured_s =
        level_control->measured_s * DECAY_FACTOR + duration_s;
}
