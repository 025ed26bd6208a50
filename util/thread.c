/*
 * Thread groups, scoped mutex locking, and the first error of a group
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/thread.h"

#include <signal.h>
#include <stdatomic.h>

void halite_threads_start(HaliteThreads *threads, unsigned thread_count,
                          const char *name, void *(*fn)(void *), void *opaque)
{
    pthread_attr_t attributes;
    sigset_t all_signals, old_signal_mask;

    threads->ids = g_new(pthread_t, thread_count);
    threads->count = thread_count;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, HALITE_THREAD_STACK_SIZE);
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &old_signal_mask);
    for (unsigned i = 0; i < thread_count; i++) {
        int err = pthread_create(&threads->ids[i], &attributes, fn, opaque);

        if (err) {
            g_error("cannot start %s thread %u of %u: %s", name, i + 1,
                    thread_count, g_strerror(err));
        }
        pthread_setname_np(threads->ids[i], name);
    }
    pthread_sigmask(SIG_SETMASK, &old_signal_mask, nullptr);
    pthread_attr_destroy(&attributes);
}

void halite_threads_join(HaliteThreads *threads)
{
    while (threads->count) {
        pthread_join(threads->ids[--threads->count], nullptr);
    }
    g_clear_pointer(&threads->ids, g_free);
}

void halite_first_error_set(HaliteFirstError *first_error, GError *error)
{
    GError *expected = nullptr;

    if (!atomic_compare_exchange_strong(&first_error->error, &expected,
                                        error)) {
        g_error_free(error);
    }
}
