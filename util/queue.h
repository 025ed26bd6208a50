/*
 * A bounded, blocking, multi-producer multi-consumer queue
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_QUEUE_H
#define UTIL_QUEUE_H

#include <stdbool.h>
#include <stddef.h>

/* Opaque, so that liburcu's names do not collide with QEMU's RCU. */
typedef struct HaliteQueue HaliteQueue;

HaliteQueue *halite_queue_new(size_t capacity);

/* The queue must be empty. */
void halite_queue_free(HaliteQueue *queue);

/* Return whether a push would block.  Valid only with a single producer. */
bool halite_queue_is_full(HaliteQueue *queue);

/* Both are thread-safe.  NULL is a valid @item. */
void halite_queue_push_blocking(HaliteQueue *queue, void *item);
void *halite_queue_pop_blocking(HaliteQueue *queue);

#endif
