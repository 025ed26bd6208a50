/*
 * Query the host mapping of guest RAM: zero, touched and resident pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_HOST_MEMORY_H
#define GUESTMEM_HOST_MEMORY_H

#include "guestmem/view.h"

typedef struct GuestmemHostMemory {
    uint8_t *base;
    uint64_t size;
    int fd; /* -1 for anonymous memory */
    uint64_t fd_offset;
    bool shared;
} GuestmemHostMemory;

extern const uint8_t guestmem_zero_page[GUESTMEM_PAGE_SIZE];

/* Return whether @page consists of repetitions of its first eight bytes. */
bool guestmem_page_is_uniform(const void *page);
bool guestmem_page_is_zero(const void *page);

/* Return whether @host is backed by tmpfs or memfd, but not hugetlbfs. */
bool guestmem_host_is_shmem(const GuestmemHostMemory *host);

/*
 * For each page n of @host, set bit @first_bit + n of @bitmap, unless the page
 * is known to be zero because it was never touched.  Reading such a page could
 * allocate it.
 */
void guestmem_host_mark_touched(const GuestmemHostMemory *host,
                                uint64_t *bitmap, uint64_t first_bit);

/*
 * Set the bits of the resident pages that @host shares with no other mapping,
 * which excludes the zero page and KSM pages, and return their count.  The
 * result is an estimate for memory accounting; the content of RAM must not
 * depend on it.
 */
uint64_t guestmem_host_mark_exclusive(const GuestmemHostMemory *host,
                                      uint64_t *bitmap, uint64_t first_bit);

/*
 * Set the bits of the mapped pages that userfaultfd does not write-protect.
 * Return false if pagemap is unreadable.
 */
[[nodiscard]] bool
guestmem_host_mark_unprotected(const GuestmemHostMemory *host, uint64_t *bitmap,
                               uint64_t first_bit);

/* A process that has changed its user cannot read /proc/self/pagemap. */
bool guestmem_can_read_pagemap(void);

/* Estimate the resident bytes of a page-aligned range with mincore(). */
uint64_t guestmem_get_resident_size(void *base, uint64_t size);

#endif
