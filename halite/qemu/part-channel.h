/*
 * A QIOChannel that writes a migration stream to image parts, or reads it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_QEMU_PART_CHANNEL_H
#define HALITE_QEMU_PART_CHANNEL_H

#include "image/part.h"
#include "io/channel.h"

#define TYPE_HALITE_PART_CHANNEL "halite-part-channel"
OBJECT_DECLARE_SIMPLE_TYPE(HalitePartChannel, HALITE_PART_CHANNEL)

HalitePartChannel *halite_part_channel_new(void);

/* Return a new part with all that has been written since the last call. */
HalitePart *halite_part_channel_take(HalitePartChannel *channel);

/*
 * Further reads return @part, which is borrowed, and then QEMU_VM_EOF if
 * @append_eof.
 */
void halite_part_channel_set_source(HalitePartChannel *channel,
                                    const HalitePart *part, bool append_eof);

#endif
