/*
 * The ring of recently sent pages, which is identical at both ends
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/codec/history.h"

#include "migrate-mig/hugepage-buffer.h"

uint32_t hmig_history_count_slots(uint64_t size)
{
    return size / GUESTMEM_PAGE_SIZE * 7 / 8;
}

bool hmig_history_init(HmigHistory *history, uint32_t slot_count,
                       GError **error)
{
    *history = (HmigHistory){
        .ring =
            hmig_hugepage_buffer_new(slot_count * GUESTMEM_PAGE_SIZE, error),
        .invalid_bitmap = halite_bitmap_new(slot_count),
        .slot_count = slot_count,
        .batch_slots = hmig_history_get_batch_slots(slot_count),
        .cycle_start = 1,
        .previous_cycle_start = 1,
        .next_slot = 1,
    };
    return history->ring;
}

void hmig_history_clear(HmigHistory *history)
{
    hmig_hugepage_buffer_free(history->ring,
                              history->slot_count * GUESTMEM_PAGE_SIZE);
    g_free(history->invalid_bitmap);
}

bool hmig_history_must_wrap(const HmigHistory *history)
{
    return history->next_slot - history->cycle_start + history->batch_slots >=
           history->slot_count;
}

void hmig_history_wrap(HmigHistory *history)
{
    history->previous_cycle_start = history->cycle_start;
    history->cycle_start = history->next_slot;
}

void hmig_history_set_invalid(HmigHistory *history, uint64_t slot,
                              bool is_invalid)
{
    if (is_invalid) {
        halite_bitmap_set(history->invalid_bitmap,
                          hmig_history_get_ring_index(history, slot));
    } else {
        halite_bitmap_clear(history->invalid_bitmap,
                            hmig_history_get_ring_index(history, slot));
    }
}
