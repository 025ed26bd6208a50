/*
 * Guest program: read one PCI device while another is mapped and unmapped
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
/*
 * usage: remap CONFIG BAR, with each device's file in sysfs.  Prints the first
 * word of BAR, and the number of reads that returned another value.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

#define TOGGLE_COUNT 2000
#define IDLE_CYCLES 2000000

static atomic_bool done;

/*
 * Delay between accesses.  Without it, the reader would mostly be blocked on
 * the BQL, after the lookup of its device that this test needs to race with.
 */
static void spin_for_cycles(uint64_t cycle_count)
{
    uint64_t end_tsc = __rdtsc() + cycle_count;

    while (__rdtsc() < end_tsc) {
    }
}

static void *toggle_memory_decoding(void *config_path)
{
    int fd = open(config_path, O_WRONLY);

    for (int i = 0; i < TOGGLE_COUNT; i++) {
        uint16_t command = i % 2 ? PCI_COMMAND_MEMORY : 0;

        if (pwrite(fd, &command, sizeof(command), PCI_COMMAND) < 0) {
            err(1, "%s", (char *)config_path);
        }
        spin_for_cycles(IDLE_CYCLES);
    }
    done = true;
    return NULL;
}

int main(int argc, char **argv)
{
    volatile uint32_t *bar_word;
    pthread_t thread;
    uint32_t expected;
    int mismatch_count = 0;

    if (argc != 3) {
        errx(1, "usage: remap CONFIG BAR");
    }
    bar_word = mmap(NULL, sizeof(*bar_word), PROT_READ, MAP_SHARED,
                    open(argv[2], O_RDONLY), 0);
    if (bar_word == MAP_FAILED) {
        err(1, "%s", argv[2]);
    }
    expected = *bar_word;
    if (pthread_create(&thread, NULL, toggle_memory_decoding, argv[1])) {
        errx(1, "cannot start a thread");
    }
    while (!done) {
        mismatch_count += *bar_word != expected;
        spin_for_cycles(IDLE_CYCLES);
    }
    printf("%08x, %d wrong\n", expected, mismatch_count);
    return 0;
}
