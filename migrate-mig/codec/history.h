/*
 * The ring of recently sent pages, which is identical at both ends
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_HISTORY_H
#define MIGRATE_MIG_CODEC_HISTORY_H

#include "migrate-mig/format.h"
#include "util/bitmap.h"

/*
 * Slots are numbered from 1, and numbers are never reused.  Their memory is a
 * ring, which may wrap around before its end; a cycle is one pass over it.  A
 * slot is invalid if the destination could not reconstruct its content.
 */
typedef struct HmigHistory {
    uint8_t *ring;
    uint64_t *invalid_bitmap;
    uint32_t slot_count;
    uint32_t batch_slots;                       /* maximum added by one batch */
    uint64_t cycle_start, previous_cycle_start; /* the cycles' first slots */
    uint64_t next_slot;
} HmigHistory;

/* Return how many slots fit into @size bytes, with the source's hash tables. */
uint32_t hmig_history_count_slots(uint64_t size);

/* Return the most slots that one batch can add to a ring of @slot_count. */
static inline uint32_t hmig_history_get_batch_slots(uint32_t slot_count)
{
    return MIN(slot_count / 16, HMIG_BATCH_SLOTS);
}

[[nodiscard]] bool hmig_history_init(HmigHistory *history, uint32_t slot_count,
                                     GError **error);
void hmig_history_clear(HmigHistory *history);

/* Return true if the next batch has to start a new cycle. */
bool hmig_history_must_wrap(const HmigHistory *history);
void hmig_history_wrap(HmigHistory *history);

static inline uint64_t hmig_history_get_ring_index(const HmigHistory *history,
                                                   uint64_t slot)
{
    return slot - (slot >= history->cycle_start
                       ? history->cycle_start
                       : history->previous_cycle_start);
}

static inline uint8_t *hmig_history_get_page(const HmigHistory *history,
                                             uint64_t slot)
{
    return history->ring +
           hmig_history_get_ring_index(history, slot) * GUESTMEM_PAGE_SIZE;
}

/*
 * The oldest @batch_slots slots are excluded: the destination overwrites them
 * with a batch's references before it decodes that batch.
 */
static inline bool hmig_history_contains(const HmigHistory *history,
                                         uint64_t slot)
{
    return slot >= history->cycle_start
               ? slot < history->next_slot
               : slot >= history->previous_cycle_start +
                             (history->next_slot - history->cycle_start) +
                             history->batch_slots;
}

static inline bool hmig_history_is_invalid(const HmigHistory *history,
                                           uint64_t slot)
{
    return halite_bitmap_test(history->invalid_bitmap,
                              hmig_history_get_ring_index(history, slot));
}

void hmig_history_set_invalid(HmigHistory *history, uint64_t slot,
                              bool is_invalid);

/* Return the valid slot in the history that has @tag, or 0. */
static inline uint64_t hmig_history_find_by_tag(const HmigHistory *history,
                                                uint64_t tag)
{
    uint64_t slot =
        history->next_slot - ((history->next_slot - tag) & HMIG_SLOT_TAG_MASK);

    return tag <= HMIG_SLOT_TAG_MASK && hmig_history_contains(history, slot) &&
                   !hmig_history_is_invalid(history, slot)
               ? slot
               : 0;
}

#endif
