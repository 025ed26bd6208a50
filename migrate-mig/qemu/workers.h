/*
 * Threads for calls that may never return, such as reads of a hung file
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_WORKERS_H
#define MIGRATE_MIG_QEMU_WORKERS_H

/* Nothing ever joins these threads.  The functions are thread-safe. */
typedef struct HmigWorkers HmigWorkers;

/* @scratch is the thread's own page-aligned buffer, or NULL if it has none. */
typedef void HmigWorkFn(void *opaque, uint8_t *scratch);

/* The memory that hmig_workers_new() allocates. */
size_t hmig_workers_get_memory_size(unsigned thread_count, size_t scratch_size);
HmigWorkers *hmig_workers_new(const char *name, unsigned thread_count,
                              size_t scratch_size);

/* Return at once.  The threads exit when they have run what was submitted. */
void hmig_workers_release(HmigWorkers *workers);

/* Calls start in the order of submission. */
void hmig_workers_submit(HmigWorkers *workers, HmigWorkFn *fn, void *opaque);

/* The number of calls that have not started. */
int hmig_workers_get_queue_length(HmigWorkers *workers);

#endif
