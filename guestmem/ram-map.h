/*
 * The RAM map: a machine's RAM regions, and the numbering of their pages
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_RAM_MAP_H
#define GUESTMEM_RAM_MAP_H

#include <pthread.h>

#include "guestmem/host-memory.h"
#include "util/error.h"

#define GUESTMEM_CHUNK_PAGES 512 /* one transparent huge page */
#define GUESTMEM_CHUNK_SIZE (GUESTMEM_CHUNK_PAGES * GUESTMEM_PAGE_SIZE)
#define GUESTMEM_PAGES_MAX (1U << 31)
#define GUESTMEM_REGIONS_MAX 4096

typedef struct GuestmemRegion GuestmemRegion;
struct GuestmemRegion {
    char *name;
    uint32_t first_page, page_count;

    /* The other fields describe this process, and are never serialized. */
    GuestmemHostMemory host;
    void *owner;          /* in QEMU, the MemoryRegion; NULL until attached */
    bool is_main_ram;     /* as opposed to ROM, flash and video memory */
    bool is_preallocated; /* every page is meant to be resident */
    bool holes_are_zero;  /* a hole in the file @host.fd is a zero page */
    /* Optional: clear the bits of the pages that must not be accessed. */
    void (*clear_unplugged)(const GuestmemRegion *region, uint64_t *bitmap);
};

/*
 * Copies of pages that replace the regions' memory for readers of a RAM map.
 * A page's bit is set once its copy is complete.  Before the original is
 * modified, @lock is then taken for writing, which waits for current readers.
 */
typedef struct GuestmemOverlay {
    pthread_rwlock_t lock;
    uint8_t *base;            /* indexed by page number */
    _Atomic uint64_t *copied; /* a bitmap */
} GuestmemOverlay;

typedef struct GuestmemRamMap {
    char *machine_type;    /* QEMU's machine type; NULL in a contiguous map */
    int64_t creation_time; /* seconds since the Unix epoch */
    uint32_t
        alignment_pages; /* of each region's first page, and of @end_page */
    GuestmemRegion *regions;
    unsigned region_count;
    uint32_t end_page;        /* exclusive upper bound of page numbers */
    GuestmemOverlay *overlay; /* borrowed; usually NULL */
} GuestmemRamMap;

#define GUESTMEM_FOREACH_REGION(region, ram_map)      \
    for (GuestmemRegion *region = (ram_map)->regions; \
         (region) - (ram_map)->regions < (ram_map)->region_count; (region)++)

/*
 * Page numbers are part of two formats, so neither alignment can change.
 *
 * guestmem_ram_map_new() numbers pages as an image does: each region begins at
 * a multiple of GUESTMEM_CHUNK_PAGES, which the chunk functions below require.
 * guestmem_ram_map_new_contiguous() numbers them as MiG's stream does: there
 * are no gaps, so @end is the page count.
 */
GuestmemRamMap *guestmem_ram_map_new(const char *machine, int64_t created);
GuestmemRamMap *guestmem_ram_map_new_contiguous(void);
GuestmemRamMap *guestmem_ram_map_copy(const GuestmemRamMap *ram_map);
void guestmem_ram_map_free(GuestmemRamMap *ram_map);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GuestmemRamMap, guestmem_ram_map_free)

/* Append a region of @size bytes.  This invalidates pointers to the others. */
GuestmemRegion *guestmem_ram_map_add_region(GuestmemRamMap *ram_map,
                                            const char *name, uint64_t size,
                                            GError **error);

/* Both return NULL if there is no such region. */
GuestmemRegion *guestmem_ram_map_find_by_name(const GuestmemRamMap *ram_map,
                                              const char *name);
GuestmemRegion *guestmem_ram_map_find_by_page(const GuestmemRamMap *ram_map,
                                              uint32_t page);

/*
 * Return the region that contains address @host, or NULL.  Set [@first_page,
 * @end_page) to its pages within @size bytes of @host.
 */
GuestmemRegion *guestmem_ram_map_find_by_host(const GuestmemRamMap *ram_map,
                                              const void *host, size_t size,
                                              uint32_t *first_page,
                                              uint32_t *end_page);

uint64_t guestmem_ram_map_count_pages(const GuestmemRamMap *ram_map);

#define GUESTMEM_FOREACH_CHUNK(first_page, region)                   \
    for (uint32_t first_page = (region)->first_page;                 \
         (first_page) - (region)->first_page < (region)->page_count; \
         (first_page) += GUESTMEM_CHUNK_PAGES)

static inline uint32_t
guestmem_region_get_chunk_end(const GuestmemRegion *region, uint32_t first_page)
{
    return MIN(first_page + GUESTMEM_CHUNK_PAGES,
               region->first_page + region->page_count);
}

/* Return the host memory of @region's chunk that begins at @first_page. */
GuestmemHostMemory guestmem_region_get_chunk(const GuestmemRegion *region,
                                             uint32_t first_page);

/* Return a new bitmap of the pages that are not known to be zero. */
uint64_t *guestmem_ram_map_get_touched(const GuestmemRamMap *ram_map);

static inline uint8_t *guestmem_region_get_host(const GuestmemRegion *region,
                                                uint32_t page)
{
    return region->host.base + (page - region->first_page) * GUESTMEM_PAGE_SIZE;
}

static inline void guestmem_overlay_unlock(GuestmemOverlay **overlay)
{
    if (*overlay) {
        pthread_rwlock_unlock(&(*overlay)->lock);
    }
}

static inline GuestmemOverlay *
guestmem_overlay_read_lock(GuestmemOverlay *overlay)
{
    if (overlay) {
        pthread_rwlock_rdlock(&overlay->lock);
    }
    return overlay;
}

/*
 * Until the end of the scope, the pages that guestmem_ram_map_get_host()
 * returns keep their content.  The guard can stall the guest, and must not be
 * nested.
 */
#define GUESTMEM_RAM_MAP_READ_GUARD(ram_map)                  \
    __attribute__((cleanup(guestmem_overlay_unlock), unused)) \
    GuestmemOverlay *locked_overlay =                         \
        guestmem_overlay_read_lock((ram_map)->overlay)

/* Return the address of @page, which must be in a region. */
static inline uint8_t *guestmem_ram_map_get_host(const GuestmemRamMap *ram_map,
                                                 uint32_t page)
{
    const GuestmemOverlay *overlay = ram_map->overlay;

    if (overlay && overlay->copied[page / 64] >> page % 64 & 1) {
        return overlay->base + page * GUESTMEM_PAGE_SIZE;
    }
    return guestmem_region_get_host(
        guestmem_ram_map_find_by_page(ram_map, page), page);
}

/* Hide the TLB miss of the first access to @page, which may be any number. */
static inline void guestmem_ram_map_prefetch(const GuestmemRamMap *ram_map,
                                             uint32_t page)
{
    const GuestmemRegion *region = guestmem_ram_map_find_by_page(ram_map, page);

    if (region) {
        __builtin_prefetch(guestmem_region_get_host(region, page));
    }
}

#endif
