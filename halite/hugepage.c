/*
 * Collapse restored RAM into transparent huge pages, and preallocate it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/hugepage.h"

#include <errno.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>

#include "halite/restore/trace-hooks.h"
#include "util/bitmap.h"

static constexpr int COLLAPSE_ATTEMPTS_MAX = 8;

/* MADV_COLLAPSE ignores the sysfs setting, so callers must check it. */
bool halite_region_uses_huge_pages(const GuestmemRegion *region)
{
    g_autofree char *setting = nullptr;

    return g_file_get_contents(
               region->host.fd < 0
                   ? "/sys/kernel/mm/transparent_hugepage/enabled"
                   : "/sys/kernel/mm/transparent_hugepage/shmem_enabled",
               &setting, nullptr, nullptr) &&
           !strstr(setting, "[never]") && !strstr(setting, "[deny]");
}

/* If this fails, khugepaged may collapse the chunk later. */
void halite_collapse_chunk(const GuestmemRegion *region, uint32_t first_page)
{
    GuestmemHostMemory chunk = guestmem_region_get_chunk(region, first_page);

    for (int i = 0;
         i < COLLAPSE_ATTEMPTS_MAX && chunk.size == GUESTMEM_CHUNK_SIZE; i++) {
        int error = madvise(chunk.base, chunk.size, MADV_COLLAPSE) ? errno : 0;

        if (error) {
            trace_halite_collapse_failed(first_page, i, error);
        }
        if (error != EAGAIN) {
            break;
        }
        g_usleep(100);
    }
}

void halite_populate_chunk(const GuestmemRegion *region, uint32_t first_page,
                           const uint64_t *page_bitmap)
{
    uint64_t end_page = guestmem_region_get_chunk_end(region, first_page);

    for (uint64_t page = first_page, run_end;
         (page = halite_bitmap_find_next(page_bitmap, page, end_page)) <
         end_page;
         page = run_end) {
        run_end = halite_bitmap_find(page_bitmap, false, page, end_page);
        madvise(guestmem_region_get_host(region, page),
                (run_end - page) * GUESTMEM_PAGE_SIZE, MADV_POPULATE_WRITE);
    }
}
