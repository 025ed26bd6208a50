/*
 * Choose the highest compression level that meets a time limit
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_TRANSPORT_LEVEL_CONTROL_H
#define MIGRATE_MIG_TRANSPORT_LEVEL_CONTROL_H

#include <stddef.h>

/* Zero-initialize it.  Not thread-safe. */
typedef struct HmigLevelControl {
    double nominal_s, measured_s; /* decaying sums of compression time */
} HmigLevelControl;

/* Return the highest level expected to compress @size bytes in @duration_s. */
int hmig_level_control_choose(const HmigLevelControl *level_control,
                              size_t size, double duration_s);

/* Record a compression, to calibrate for this host's speed and load. */
void hmig_level_control_record(HmigLevelControl *level_control, int level,
                               size_t size, double duration_s);

#endif
