/*
 * Guest program: the Halite paper's synthetic workload
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * Each thread reads its own working set in sequence, a quarter of its memory.
 * Pages are first touched so that 4 of each 16 physical ones are in that set.
 * Each line on standard input starts one run.  "ready" is printed at its end.
 */
#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define THREAD_COUNT 4
#define WORDS_PER_PAGE (4096 / sizeof(uint64_t))
#define PAGES_PER_THREAD ((1 << 18) / THREAD_COUNT) /* 1 GiB in total */
#define WORKING_SET_PAGES (PAGES_PER_THREAD / 4)
#define ACCESSES_PER_THREAD (100000 / THREAD_COUNT)

typedef uint64_t Page[WORDS_PER_PAGE];

static pthread_barrier_t barrier;

static uint64_t get_expected_word(const uint64_t *address)
{
    uint64_t x = (uintptr_t)address * 0x9e3779b97f4a7c15;

    return (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
}

static void *worker_thread_main(void *unused)
{
    Page *pages =
        mmap(NULL, PAGES_PER_THREAD * sizeof(Page), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages == MAP_FAILED) {
        err(1, "cannot allocate %zu bytes", PAGES_PER_THREAD * sizeof(Page));
    }
    madvise(pages, PAGES_PER_THREAD * sizeof(Page), MADV_NOHUGEPAGE);
    for (size_t n = 0; n < PAGES_PER_THREAD; n++) {
        uint64_t *page =
            pages[n / 4 % 4 * WORKING_SET_PAGES + n / 16 * 4 + n % 4];

        /* The second half stays zero, so the page compresses by 50%. */
        for (size_t i = 0; i < WORDS_PER_PAGE / 2; i++) {
            page[i] = get_expected_word(&page[i]);
        }
    }
    for (size_t n = 0;;) {
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        for (size_t end = n + ACCESSES_PER_THREAD; n < end; n++) {
            const uint64_t *page = pages[n % WORKING_SET_PAGES];

            for (size_t i = 0; i < WORDS_PER_PAGE / 2; i++) {
                if (page[i] != get_expected_word(&page[i])) {
                    errx(1, "word at %p is 0x%" PRIx64 ", expected 0x%" PRIx64,
                         &page[i], page[i], get_expected_word(&page[i]));
                }
            }
        }
    }
    return unused;
}

int main(void)
{
    pthread_t thread;

    pthread_barrier_init(&barrier, NULL, THREAD_COUNT + 1);
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_create(&thread, NULL, worker_thread_main, NULL);
    }
    do {
        pthread_barrier_wait(&barrier);
        puts("ready");
        fflush(stdout);
    } while (getchar() == '\n' && pthread_barrier_wait(&barrier) <= 0);
    return 0;
}
