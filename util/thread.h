/*
 * Thread groups, scoped mutex locking, and the first error of a group
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_THREAD_H
#define UTIL_THREAD_H

#include <glib.h>
#include <pthread.h>

/*
 * This uses pthreads because ThreadSanitizer does not intercept GLib's locks.
 */

/* Under mlockall() a whole stack is resident, so it is part of the budget. */
#define HALITE_THREAD_STACK_SIZE (512 << 10)

typedef struct HaliteThreads {
    pthread_t *ids;
    unsigned count;
} HaliteThreads;

/*
 * Start @thread_count threads that run @fn(@opaque) with all signals blocked.
 * Aborts on failure.
 */
void halite_threads_start(HaliteThreads *threads, unsigned thread_count,
                          const char *name, void *(*fn)(void *), void *opaque);
void halite_threads_join(HaliteThreads *threads);

static inline void halite_unlock_mutex(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Hold @mutex to the end of the scope. */
#define HALITE_LOCK_GUARD(mutex)                          \
    __attribute__((cleanup(halite_unlock_mutex), unused)) \
    pthread_mutex_t *guarded_mutex_ = (pthread_mutex_lock(mutex), (mutex))

/* The first error reported by any thread of a job.  Zero-initialize it. */
typedef struct HaliteFirstError {
    GError *_Atomic error;
} HaliteFirstError;

/* Store @error, or free it if an error is already stored.  Thread-safe. */
void halite_first_error_set(HaliteFirstError *first_error, GError *error);

#endif
