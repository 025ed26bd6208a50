/*
 * Query the host mapping of guest RAM: zero, touched and resident pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/host-memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/bitmap.h"

static constexpr uint64_t PAGEMAP_PRESENT = 1ULL << 63;
static constexpr uint64_t PAGEMAP_SWAPPED = 1ULL << 62;
static constexpr uint64_t PAGEMAP_EXCLUSIVE = 1ULL << 56;
static constexpr uint64_t PAGEMAP_UFFD_WP = 1ULL << 57;
static constexpr size_t PMD_PAGES = 512;
static constexpr size_t MINCORE_BATCH_PAGES = 4096;

const uint8_t guestmem_zero_page[GUESTMEM_PAGE_SIZE];

bool guestmem_page_is_uniform(const void *page)
{
    return !memcmp(page, (const uint8_t *)page + 8, GUESTMEM_PAGE_SIZE - 8);
}

bool guestmem_page_is_zero(const void *page)
{
    return !memcmp(page, guestmem_zero_page, GUESTMEM_PAGE_SIZE);
}

bool guestmem_host_is_shmem(const GuestmemHostMemory *host)
{
    struct statfs fs;

    return host->fd >= 0 && !fstatfs(host->fd, &fs) && fs.f_type == TMPFS_MAGIC;
}

static int open_pagemap(void)
{
    return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
}

bool guestmem_can_read_pagemap(void)
{
    int fd = open_pagemap();

    return fd >= 0 && !close(fd);
}

/* Return the number of pages of @host from @page to the next PMD boundary. */
static size_t get_pmd_page_count(const GuestmemHostMemory *host, uint64_t page)
{
    uint64_t host_frame = ((uintptr_t)host->base >> GUESTMEM_PAGE_BITS) + page;

    return MIN(PMD_PAGES - host_frame % PMD_PAGES,
               (host->size >> GUESTMEM_PAGE_BITS) - page);
}

/*
 * Before Linux 6.5, pagemap omits a PMD that another thread is changing, and
 * shifts the following entries into its position.  A read of one PMD confines
 * that error to the PMD that is being populated or discarded.
 */
static bool read_pagemap_pmd(int fd, const GuestmemHostMemory *host,
                             uint64_t page, uint64_t entries[PMD_PAGES])
{
    uint64_t host_frame = ((uintptr_t)host->base >> GUESTMEM_PAGE_BITS) + page;
    size_t size = get_pmd_page_count(host, page) * sizeof(*entries);

    return pread(fd, entries, size, host_frame * sizeof(*entries)) == size;
}

/*
 * mincore() finds the resident pages.  pagemap only adds the swapped-out pages,
 * whose page table no other thread replaces.
 */
static bool mark_mapped_pages(const GuestmemHostMemory *host, uint64_t *bitmap,
                              uint64_t first_bit)
{
    uint64_t page_count = host->size >> GUESTMEM_PAGE_BITS;
    uint64_t entries[PMD_PAGES];
    uint8_t residency[PMD_PAGES];
    int fd = open_pagemap();
    bool ok = fd >= 0;

    for (uint64_t page = 0, count; ok && page < page_count; page += count) {
        count = get_pmd_page_count(host, page);
        ok = !mincore(host->base + (page << GUESTMEM_PAGE_BITS),
                      count << GUESTMEM_PAGE_BITS, residency);
        if (ok && !memchr(residency, 0, count)) {
            halite_bitmap_set_range(bitmap, first_bit + page,
                                    first_bit + page + count);
            continue;
        }
        ok = ok && read_pagemap_pmd(fd, host, page, entries);
        for (size_t i = 0; ok && i < count; i++) {
            if (residency[i] ||
                entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) {
                halite_bitmap_set(bitmap, first_bit + page + i);
            }
        }
    }
    close(fd);
    return ok;
}

/*
 * Mark the pages whose pagemap entry has a bit of @any_of and no bit of
 * @none_of.  Return their count, or -1 if pagemap is unreadable.
 */
static int64_t mark_matching_pages(const GuestmemHostMemory *host,
                                   uint64_t any_of, uint64_t none_of,
                                   uint64_t *bitmap, uint64_t first_bit)
{
    uint64_t page_count = host->size >> GUESTMEM_PAGE_BITS;
    uint64_t entries[PMD_PAGES];
    int64_t marked_count = 0;
    int fd = open_pagemap();

    for (uint64_t page = 0, count; page < page_count; page += count) {
        if (!read_pagemap_pmd(fd, host, page, entries)) {
            marked_count = -1;
            break;
        }
        count = get_pmd_page_count(host, page);
        for (size_t i = 0; i < count; i++) {
            if (entries[i] & any_of && !(entries[i] & none_of)) {
                halite_bitmap_set(bitmap, first_bit + page + i);
                marked_count++;
            }
        }
    }
    close(fd);
    return marked_count;
}

uint64_t guestmem_host_mark_exclusive(const GuestmemHostMemory *host,
                                      uint64_t *bitmap, uint64_t first_bit)
{
    int64_t count =
        mark_matching_pages(host, PAGEMAP_EXCLUSIVE, 0, bitmap, first_bit);

    return MAX(count, 0);
}

bool guestmem_host_mark_unprotected(const GuestmemHostMemory *host,
                                    uint64_t *bitmap, uint64_t first_bit)
{
    return mark_matching_pages(host, PAGEMAP_PRESENT | PAGEMAP_SWAPPED,
                               PAGEMAP_UFFD_WP, bitmap, first_bit) >= 0;
}

static bool mark_file_data_pages(const GuestmemHostMemory *host,
                                 uint64_t *bitmap, uint64_t first_bit)
{
    off_t start_offset = host->fd_offset,
          end_offset = start_offset + host->size;

    for (off_t data_offset, hole_offset = start_offset;
         hole_offset < end_offset;) {
        data_offset = lseek(host->fd, hole_offset, SEEK_DATA);
        if (data_offset < 0) {
            return errno == ENXIO;
        }
        hole_offset = lseek(host->fd, data_offset, SEEK_HOLE);
        if (hole_offset <= data_offset) {
            return false;
        }
        for (; data_offset < MIN(hole_offset, end_offset);
             data_offset += GUESTMEM_PAGE_SIZE) {
            halite_bitmap_set(bitmap,
                              first_bit + ((data_offset - start_offset) >>
                                           GUESTMEM_PAGE_BITS));
        }
    }
    return true;
}

void guestmem_host_mark_touched(const GuestmemHostMemory *host,
                                uint64_t *bitmap, uint64_t first_bit)
{
    bool is_marked;

    if (host->fd < 0) {
        is_marked = !host->shared && mark_mapped_pages(host, bitmap, first_bit);
    } else {
        is_marked =
            guestmem_host_is_shmem(host) &&
            mark_file_data_pages(host, bitmap, first_bit) &&
            (host->shared || mark_mapped_pages(host, bitmap, first_bit));
    }
    if (!is_marked) {
        halite_bitmap_set_range(bitmap, first_bit,
                                first_bit + (host->size >> GUESTMEM_PAGE_BITS));
    }
}

uint64_t guestmem_get_resident_size(void *base, uint64_t size)
{
    uint8_t residency[MINCORE_BATCH_PAGES];
    uint64_t page_count = size >> GUESTMEM_PAGE_BITS, resident_count = 0;

    for (uint64_t page = 0; page < page_count; page += MINCORE_BATCH_PAGES) {
        size_t count = MIN(MINCORE_BATCH_PAGES, page_count - page);

        if (mincore((uint8_t *)base + (page << GUESTMEM_PAGE_BITS),
                    count << GUESTMEM_PAGE_BITS, residency)) {
            break;
        }
        for (size_t i = 0; i < count; i++) {
            resident_count += residency[i] & 1;
        }
    }
    return resident_count << GUESTMEM_PAGE_BITS;
}
