/*
 * Classify a Linux guest's frames by their struct page
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/page-types.h"

#include "guestmem/free-pages.h"

/* This many blocks at the head of a free list count as soon to be allocated. */
static constexpr int HOT_FREE_BLOCKS = 8;

typedef struct Classifier {
    GuestmemPageTypes *page_types;
    uint64_t last_memmap_address;
    uint64_t remaining_hot_frames; /* limits the frames in such blocks */
} Classifier;

static uint64_t get_memmap_page_address(const GuestmemKernel *kernel,
                                        uint64_t gfn)
{
    return guestmem_kernel_gfn_to_page(kernel, gfn) &
           -(uint64_t)GUESTMEM_PAGE_SIZE;
}

/*
 * Exclude the frames that store struct pages, which would otherwise be
 * classified as kernel allocations.
 */
static void exclude_memmap_frames(GuestmemPageTypes *page_types,
                                  const GuestmemRun *ram_run)
{
    const GuestmemKernel *kernel = &page_types->kernel;
    uint64_t start_address = get_memmap_page_address(kernel, ram_run->gfn);
    uint64_t size = guestmem_kernel_gfn_to_page(
                        kernel, ram_run->gfn + ram_run->frame_count) -
                    start_address;

    for (uint64_t offset = 0, frame_count; offset < size;
         offset += frame_count * GUESTMEM_PAGE_SIZE) {
        GuestmemWalkPath path;
        uint64_t gfn = guestmem_translate_address(
            &kernel->paging, kernel->root, start_address + offset, &path);

        frame_count = 1;
        if (gfn != GUESTMEM_NO_FRAME) {
            if (path.length <= kernel->paging.level_count) { /* a huge page */
                frame_count =
                    GUESTMEM_TABLE_ENTRIES - gfn % GUESTMEM_TABLE_ENTRIES;
            }
            guestmem_frame_set_add(page_types->non_kernel_frames, gfn,
                                   frame_count);
        }
    }
}

/* Add the frame that stores @gfn's struct page. */
static void add_memmap_frame(Classifier *classifier, uint64_t gfn)
{
    const GuestmemKernel *kernel = &classifier->page_types->kernel;
    uint64_t address = get_memmap_page_address(kernel, gfn);

    if (address != classifier->last_memmap_address) {
        GuestmemWalkPath path;
        uint64_t memmap_gfn = guestmem_translate_address(
            &kernel->paging, kernel->root, address, &path);

        if (memmap_gfn != GUESTMEM_NO_FRAME) {
            guestmem_frame_set_add(
                classifier->page_types->frame_sets[GUESTMEM_PAGE_TYPE_MEMMAP],
                memmap_gfn, 1);
        }
        classifier->last_memmap_address = address;
    }
}

static bool add_hot_free_blocks(void *opaque, uint64_t head_address,
                                unsigned order, GError **error)
{
    Classifier *classifier = opaque;
    GuestmemKernel *kernel = &classifier->page_types->kernel;
    GuestmemListHead links = { .next = head_address };
    uint64_t frame_count = 1ULL << order;

    for (int i = 0; i < HOT_FREE_BLOCKS &&
                    classifier->remaining_hot_frames >= frame_count &&
                    guestmem_kernel_read_list_head(kernel, links.next, &links);
         i++) {
        uint64_t gfn = guestmem_kernel_page_to_gfn(
            kernel, links.next - kernel->info.page_lru_offset);

        if (gfn == GUESTMEM_NO_FRAME) {
            break;
        }
        for (uint64_t j = 0; j < frame_count; j++) {
            add_memmap_frame(classifier, gfn + j);
        }
        classifier->remaining_hot_frames -= frame_count;
    }
    return true;
}

static bool page_has_type(const GuestmemStructPage *page, uint64_t type)
{
    return type && page->type == (uint32_t)type;
}

static bool page_has_flag(const GuestmemStructPage *page, uint64_t bit)
{
    return bit && bit < 64 && page->flags >> bit & 1;
}

/* vmcoreinfo lacks PG_referenced and PG_active: derive them from PG_lru. */
static bool page_is_active(const GuestmemVmcoreinfo *info,
                           const GuestmemStructPage *page)
{
    bool head_follows_lru = info->head_mask == 2ULL << info->lru_bit;

    return page_has_flag(page, info->lru_bit - 3) &&
           page_has_flag(page, info->lru_bit + (head_follows_lru ? 3 : 1));
}

static GuestmemPageType classify_page(const GuestmemVmcoreinfo *info,
                                      const GuestmemStructPage *page)
{
    if (page_has_type(page, info->slab_type) ||
        page_has_flag(page, info->slab_bit)) {
        return GUESTMEM_PAGE_TYPE_SLAB;
    }
    if (page_has_type(page, info->offline_type)) {
        return GUESTMEM_PAGE_TYPE_OTHER;
    }
    if (!page->mapping) {
        return page->refcount ? GUESTMEM_PAGE_TYPE_KERNEL
                              : GUESTMEM_PAGE_TYPE_UNREFERENCED;
    }
    if (page_is_active(info, page)) {
        return GUESTMEM_PAGE_TYPE_ACTIVE;
    }
    return page_has_flag(page, info->swapbacked_bit) ? GUESTMEM_PAGE_TYPE_SHARED
                                                     : GUESTMEM_PAGE_TYPE_OTHER;
}

static void classify_frames(Classifier *classifier)
{
    GuestmemPageTypes *page_types = classifier->page_types;
    const GuestmemVmcoreinfo *info = &page_types->kernel.info;
    GuestmemPageType type = GUESTMEM_PAGE_TYPE_OTHER;

    for (uint64_t gfn = 0;
         (gfn = guestmem_frame_set_find_absent(page_types->non_kernel_frames,
                                               gfn, UINT64_MAX)) !=
         GUESTMEM_NO_FRAME;
         gfn++) {
        GuestmemStructPage page;

        if (!guestmem_kernel_read_struct_page(&page_types->kernel, gfn,
                                              &page)) {
            type = GUESTMEM_PAGE_TYPE_OTHER;
        } else {
            /* A tail page keeps the type of its head, which precedes it. */
            if (!info->page_compound_head_offset || !(page.compound_head & 1)) {
                type = classify_page(info, &page);
            }
            add_memmap_frame(classifier, gfn);
        }
        if (type != GUESTMEM_PAGE_TYPE_OTHER) {
            guestmem_frame_set_add(page_types->frame_sets[type], gfn, 1);
        }
        if (type > GUESTMEM_PAGE_TYPE_UNREFERENCED) {
            guestmem_frame_set_add(page_types->non_kernel_frames, gfn, 1);
        }
    }
}

GuestmemPageTypes *guestmem_page_types_new(const GuestmemView *view,
                                           const GArray *free_runs)
{
    g_autoptr(GArray) owned_free_runs =
        free_runs ? nullptr : guestmem_find_free_pages(view, nullptr);
    Classifier classifier = { 0 };
    GuestmemPageTypes *page_types;
    GuestmemKernel kernel;

    free_runs = free_runs ? free_runs : owned_free_runs;
    if (!free_runs || !guestmem_kernel_open(&kernel, view, nullptr)) {
        return nullptr;
    }
    classifier.page_types = page_types = g_new(GuestmemPageTypes, 1);
    page_types->kernel = kernel;
    page_types->non_kernel_frames = guestmem_frame_set_new(view);
    for (int type = 0; type < GUESTMEM_PAGE_TYPE_OTHER; type++) {
        page_types->frame_sets[type] = guestmem_frame_set_new(view);
    }
    classifier.remaining_hot_frames =
        guestmem_frame_set_add_runs(page_types->non_kernel_frames, free_runs);
    for (size_t i = 0; i < view->ram_run_count; i++) {
        exclude_memmap_frames(page_types, &view->ram_runs[i]);
    }
    guestmem_kernel_foreach_free_list(&page_types->kernel, add_hot_free_blocks,
                                      &classifier, nullptr);
    classify_frames(&classifier);
    return page_types;
}

void guestmem_page_types_free(GuestmemPageTypes *page_types)
{
    guestmem_frame_set_free(page_types->non_kernel_frames);
    for (int type = 0; type < GUESTMEM_PAGE_TYPE_OTHER; type++) {
        guestmem_frame_set_free(page_types->frame_sets[type]);
    }
    g_free(page_types);
}
