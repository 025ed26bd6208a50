/*
 * Register guest RAM with userfaultfd, dispatch its faults and resolve them
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HALITE_USERFAULT_H
#define HALITE_USERFAULT_H

#include "guestmem/ram-map.h"

#define HALITE_FAULT_THREADS_MAX 16

typedef struct HaliteFault {
    const GuestmemRegion *region;
    uint32_t page;
    bool is_write;
    bool is_write_protected; /* otherwise the page is not mapped */
    int tid;                 /* the id of the faulting thread */
    unsigned
        fault_thread_index; /* the index of the fault thread that serves it */
} HaliteFault;

/*
 * Must map the page or wake the threads that wait for it.  Runs on a fault
 * thread, so it must not access registered memory, or take the BQL or any other
 * lock that a faulting thread can hold.
 */
typedef void HaliteFaultFn(void *opaque, const HaliteFault *fault);

typedef struct HaliteUserfault HaliteUserfault;

typedef enum HaliteUserfaultScope {
    HALITE_USERFAULT_MISSING, /* missing pages of main RAM */
    HALITE_USERFAULT_ALL,     /* unmapped pages of any region */
    HALITE_USERFAULT_WRITES,  /* missing and write-protected pages */
} HaliteUserfaultScope;

/*
 * Register the regions of @ram_map with @uffd, a new non-blocking userfaultfd.
 * Takes ownership of @uffd even on failure, which leaves host memory unchanged.
 */
HaliteUserfault *halite_userfault_new(int uffd, const GuestmemRamMap *ram_map,
                                      HaliteUserfaultScope scope,
                                      GError **error);

/* Start the fault threads, which call @fault_cb for each fault. */
void halite_userfault_serve(HaliteUserfault *userfault, unsigned vcpu_count,
                            HaliteFaultFn *fault_cb, void *opaque);

/*
 * Join the fault threads.  Later faults block until their page is mapped or
 * @userfault is freed.
 */
void halite_userfault_stop(HaliteUserfault *userfault);

/* Unregister RAM.  Pages that are still missing then read as zeros. */
void halite_userfault_free(HaliteUserfault *userfault);

/*
 * Fill @page_count pages at @host from @content, or with zeros if it is NULL,
 * and wake the threads that wait for them.  Pages that are already mapped keep
 * their content.
 */
[[nodiscard]] bool halite_userfault_fill(HaliteUserfault *userfault,
                                         uint8_t *host, const uint8_t *content,
                                         size_t page_count, GError **error);

/* The same with the pages of the backing memfd, and zeros for its holes. */
[[nodiscard]] bool halite_userfault_continue(HaliteUserfault *userfault,
                                             uint8_t *host, size_t page_count,
                                             GError **error);

/*
 * Requires HALITE_USERFAULT_WRITES.  Removing the protection wakes the threads
 * that wait for the pages.
 */
[[nodiscard]] bool halite_userfault_write_protect(HaliteUserfault *userfault,
                                                  uint8_t *host,
                                                  size_t page_count,
                                                  bool protect, GError **error);

#endif
