/*
 * A bounded, blocking, multi-producer multi-consumer queue
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/queue.h"

#include <glib.h>
#include <semaphore.h>
#include <unistd.h>
#include <urcu/wfcqueue.h>

typedef struct QueueNode {
    struct cds_wfcq_node link;
    void *item;
} QueueNode;

struct HaliteQueue {
    struct cds_wfcq_head head;
    struct cds_wfcq_tail tail;
    sem_t free_slots, used_slots;
};

HaliteQueue *halite_queue_new(size_t capacity)
{
    HaliteQueue *queue = g_new(HaliteQueue, 1);

    cds_wfcq_init(&queue->head, &queue->tail);
    sem_init(&queue->free_slots, 0, capacity);
    sem_init(&queue->used_slots, 0, 0);
    return queue;
}

void halite_queue_free(HaliteQueue *queue)
{
    g_assert(cds_wfcq_empty(&queue->head, &queue->tail));
    cds_wfcq_destroy(&queue->head, &queue->tail);
    sem_destroy(&queue->free_slots);
    sem_destroy(&queue->used_slots);
    g_free(queue);
}

bool halite_queue_is_full(HaliteQueue *queue)
{
    int free_slot_count;

    sem_getvalue(&queue->free_slots, &free_slot_count);
    return !free_slot_count;
}

void halite_queue_push_blocking(HaliteQueue *queue, void *item)
{
    QueueNode *node = g_new(QueueNode, 1);

    TEMP_FAILURE_RETRY(sem_wait(&queue->free_slots));
    cds_wfcq_node_init(&node->link);
    /*
     * Orders writes to the item before the consumer's reads; pairs with the
     * acquire in halite_queue_pop_blocking().  liburcu has the same barrier,
     * but in assembly that ThreadSanitizer does not instrument.
     */
    __atomic_store_n(&node->item, item, __ATOMIC_RELEASE);
    cds_wfcq_enqueue(&queue->head, &queue->tail, &node->link);
    sem_post(&queue->used_slots);
}

void *halite_queue_pop_blocking(HaliteQueue *queue)
{
    QueueNode *node;
    void *item;

    TEMP_FAILURE_RETRY(sem_wait(&queue->used_slots));
    node = (QueueNode *)cds_wfcq_dequeue_blocking(&queue->head, &queue->tail);
    item = __atomic_load_n(&node->item, __ATOMIC_ACQUIRE);
    g_free(node);
    sem_post(&queue->free_slots);
    return item;
}
