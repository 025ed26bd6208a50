/*
 * Search the images and disks for reference pages, at a bounded cost
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "block/aio_task.h"
#include "block/thread-pool.h"
#include "common/qemu/migration.h"
#include "migrate-mig/qemu/disk.h"
#include "migrate-mig/qemu/file-io.h"
#include "migrate-mig/qemu/io-log.h"
#include "migrate-mig/qemu/options.h"
#include "migrate-mig/qemu/reference-search.h"
#include "migrate-mig/qemu/trace.h"
#include "qapi/error.h"
#include "qemu/main-loop.h"
#include "qemu/units.h"

#define MIN_READ_BUDGET (1 * GiB)
#define MAX_READ_BUDGET (64 * GiB)
#define MAX_READ_SIZE HMIG_FILE_READ_SIZE
#define LOG_BYTES_PER_PAGE 24   /* a GArray of offsets, and the sort's copy */
#define MAX_GAP_SIZE (32 * KiB) /* read through, instead of skipped */

/* Reference-counted: the owner and the coroutine hold one each. */
struct HmigSearch {
    HmigReferenceSet *reference_set;
    HaliteReservation reservation;
    HmigCatalog catalog;
    bool uses_io_log;
    bool uses_layer[2]; /* indexed by HmigLayer */
    bool indexes_fingerprints;
    int64_t read_budget; /* bytes that may still be read from disks */
    unsigned extent_count;
    AioTaskPool *pool;
    uint64_t scanned_bytes;
    _Atomic HmigLinkClass link_class;
    bool is_stopped; /* atomic */
    _Atomic bool is_done;
};

/* A unit of work on one reference source. */
typedef struct SearchTask {
    AioTask aio_task;
    HmigSearch *search;
    uint8_t layer_id;
    int64_t offset, size;
    uint8_t *buffer;
    GArray *logged_offsets; /* int64_t */
    Coroutine *caller;
} SearchTask;

static const HmigReferenceSource *get_source(const SearchTask *task)
{
    return &task->search->reference_set
                ->sources[HMIG_LAYER_SOURCE_INDEX(task->layer_id)];
}

static HmigDisk get_disk(const SearchTask *task)
{
    HmigSearch *search = task->search;

    return (HmigDisk){ get_source(task)->device,
                       search->reference_set->disk_workers,
                       &search->is_stopped };
}

/* Wait while the link is too fast for references to be useful. */
static bool coroutine_fn should_continue(const HmigSearch *search)
{
    while (search->link_class == HMIG_LINK_CLASS_FABRIC &&
           !qatomic_read(&search->is_stopped)) {
        qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, 5 * SCALE_MS);
    }
    return !qatomic_read(&search->is_stopped) && search->read_budget > 0;
}

static bool index_image_page(void *opaque, uint32_t page,
                             const uint8_t *content)
{
    SearchTask *task = opaque;

    /* No fingerprints: a similar page would have the same page number. */
    hmig_catalog_add(&task->search->catalog,
                     (HmigLocation){ task->layer_id, page * HMIG_PAGE_SECTORS },
                     content, false);
    qatomic_add(&task->search->scanned_bytes, GUESTMEM_PAGE_SIZE);
    return !qatomic_read(&task->search->is_stopped);
}

static void scan_image(void *opaque, uint8_t *scratch)
{
    SearchTask *task = opaque;

    hmig_image_scan_blocking(get_source(task)->image,
                             task->search->reference_set->ram_map,
                             index_image_page, task);
    aio_co_schedule(qemu_get_aio_context(), task->caller);
}

/* Not in QEMU's thread pool, where a hung file would block a guest's worker. */
static void coroutine_fn search_image(SearchTask *task)
{
    HmigWorkers *worker = hmig_workers_new("mig/scan", 1, 0);

    task->caller = qemu_coroutine_self();
    hmig_workers_submit(worker, scan_image, task);
    hmig_workers_release(worker);
    qemu_coroutine_yield();
}

static int index_buffer(void *opaque)
{
    SearchTask *task = opaque;

    for (int64_t position = 0; position + GUESTMEM_PAGE_SIZE <= task->size;
         position += GUESTMEM_PAGE_SIZE) {
        hmig_catalog_add(
            &task->search->catalog,
            (HmigLocation){ task->layer_id,
                            (task->offset + position) / HMIG_SECTOR_SIZE },
            task->buffer + position,
            task->search->indexes_fingerprints &&
                task->search->link_class == HMIG_LINK_CLASS_WAN);
    }
    return 0;
}

static int coroutine_fn read_and_index(AioTask *aio_task)
{
    SearchTask *task = container_of(aio_task, SearchTask, aio_task);
    HmigSearch *search = task->search;
    HmigDisk disk = get_disk(task);

    task->buffer = hmig_reference_set_get_buffer(search->reference_set);
    if (hmig_disk_read(&disk, task->offset, task->size, task->buffer) >= 0) {
        thread_pool_submit_co(index_buffer, task);
        qatomic_add(&search->scanned_bytes, task->size);
    }
    hmig_reference_set_put_buffer(search->reference_set, task->buffer);
    return 0;
}

/* Read the extents of [@offset, @end) on a disk that are in one of @layers. */
static void coroutine_fn search_disk_range(const SearchTask *disk_task,
                                           int64_t offset, int64_t end,
                                           const bool *layers)
{
    HmigSearch *search = disk_task->search;
    HmigDisk disk = get_disk(disk_task);

    for (int64_t size; offset < end && should_continue(search);
         offset += size) {
        int layer;

        size = end - offset;
        layer = hmig_disk_find_layer(&disk, offset, &size);
        size = MIN(ROUND_UP(size, GUESTMEM_PAGE_SIZE), end - offset);
        /* Bound the cost of a disk with many holes, and yield regularly. */
        search->read_budget -= GUESTMEM_PAGE_SIZE;
        if (++search->extent_count % 256 == 0) {
            aio_co_schedule(qemu_get_aio_context(), qemu_coroutine_self());
            qemu_coroutine_yield();
        }
        for (int64_t position = 0;
             layer >= 0 && layer != HMIG_LAYER_NONE && layers[layer] &&
             position < size && should_continue(search);
             position += MAX_READ_SIZE) {
            SearchTask *task = g_new(SearchTask, 1);

            *task = (SearchTask){ { .func = read_and_index },
                                  search,
                                  disk_task->layer_id + layer,
                                  offset + position,
                                  MIN(size - position, MAX_READ_SIZE) };
            search->read_budget -= task->size;
            aio_task_pool_start_task(search->pool, &task->aio_task);
        }
    }
}

static int compare_offsets(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a > b) - (a < b);
}

static int list_logged_offsets(void *opaque)
{
    SearchTask *disk_task = opaque;
    const GuestmemRamMap *ram_map = disk_task->search->reference_set->ram_map;

    for (uint32_t page = 0; page < ram_map->end_page; page++) {
        int64_t offset =
            hmig_io_log_find_offset(get_source(disk_task)->device,
                                    guestmem_ram_map_get_host(ram_map, page));

        if (offset >= 0) {
            g_array_append_val(disk_task->logged_offsets, offset);
        }
    }
    g_array_sort(disk_task->logged_offsets, compare_offsets);
    return 0;
}

/* Read the sectors that are in the I/O log, and return the number of pages. */
static size_t coroutine_fn search_logged_sectors(SearchTask *disk_task)
{
    g_autoptr(GArray) list = g_array_new(false, false, sizeof(int64_t));
    const int64_t *offsets;

    disk_task->logged_offsets = list;
    thread_pool_submit_co(list_logged_offsets, disk_task);
    offsets = (int64_t *)list->data;
    for (size_t first = 0, last; first < list->len; first = last + 1) {
        for (last = first;
             last + 1 < list->len &&
             offsets[last + 1] - offsets[last] <= MAX_GAP_SIZE &&
             (offsets[last + 1] - offsets[last]) % GUESTMEM_PAGE_SIZE == 0;
             last++) {
        }
        search_disk_range(disk_task, offsets[first],
                          offsets[last] + GUESTMEM_PAGE_SIZE,
                          disk_task->search->uses_layer);
    }
    trace_halite_mig_search_io_log(HMIG_LAYER_SOURCE_INDEX(disk_task->layer_id),
                                   list->len);
    return list->len;
}

static void clear_search(void *opaque)
{
    HmigSearch *search = opaque;

    hmig_catalog_clear(&search->catalog);
    halite_budget_release(&search->reservation);
    hmig_reference_set_unref(search->reference_set);
}

static void coroutine_fn run_search(void *opaque)
{
    HmigSearch *search = opaque;
    const HmigReferenceSet *set = search->reference_set;
    int64_t large_disk_size = 2 * search->read_budget;
    int64_t sweep_sizes[HMIG_REFERENCE_SOURCES_MAX] = { 0 };

    search->pool = aio_task_pool_new(HMIG_DISK_QUEUE_DEPTH);
    for (unsigned i = 0; i < set->source_count && should_continue(search);
         i++) {
        SearchTask task = { .search = search,
                            .layer_id = HMIG_LAYER_ID(i, false) };

        if (set->sources[i].image) {
            search_image(&task);
        } else if (set->sources[i].device) {
            HmigDisk disk = get_disk(&task);

            sweep_sizes[i] = hmig_disk_get_size(&disk);
            /* A partial sweep of a large disk adds little to a full log. */
            if (search->uses_io_log &&
                search_logged_sectors(&task) > set->ram_map->end_page / 64 &&
                sweep_sizes[i] > large_disk_size) {
                sweep_sizes[i] = 0;
            }
        }
    }
    for (int layer = 0; layer < 2; layer++) {
        bool layers[] = { layer == 0, layer == 1 };

        for (unsigned i = 0; search->uses_layer[layer] && i < set->source_count;
             i++) {
            SearchTask task = { .search = search,
                                .layer_id = HMIG_LAYER_ID(i, false) };

            search_disk_range(&task, 0, sweep_sizes[i], layers);
        }
    }
    aio_task_pool_wait_all(search->pool);
    aio_task_pool_free(search->pool);
    trace_halite_mig_search_end(qatomic_read(&search->scanned_bytes),
                                search->read_budget,
                                qatomic_read(&search->is_stopped));
    search->is_done = true;
    g_rc_box_release_full(search, clear_search);
}

HmigSearch *hmig_search_start(HmigReferenceSet *set, Error **errp)
{
    int64_t ram_size = set->ram_map->end_page * GUESTMEM_PAGE_SIZE;
    int64_t disk_size = 0, image_size = 0;
    int64_t max_read_size =
        CLAMP(2 * ram_size, MIN_READ_BUDGET, MAX_READ_BUDGET);
    HmigSearch *search = g_rc_box_new(HmigSearch);
    uint64_t catalog_pages;
    GError *error = NULL;

    for (unsigned i = 0; i < set->source_count; i++) {
        disk_size = set->sources[i].device ? max_read_size : disk_size;
        image_size =
            set->sources[i].image ? MIN(ram_size, MAX_READ_BUDGET) : image_size;
    }
    *search = (HmigSearch){
        .reference_set = hmig_reference_set_ref(set),
        .uses_layer = { hmig_uses_feature(HMIG_FEATURE_BASE_DISK),
                        hmig_uses_feature(HMIG_FEATURE_WRITABLE_DISK) },
        .indexes_fingerprints = hmig_uses_feature(HMIG_FEATURE_PRIMER),
        .link_class = HMIG_LINK_CLASS_FABRIC,
    };
    search->uses_io_log =
        disk_size &&
        halite_budget_reserve_optional(
            &search->reservation,
            (uint64_t)set->ram_map->end_page * LOG_BYTES_PER_PAGE, 1);
    catalog_pages = halite_budget_reserve_optional(
        &search->reservation, hmig_catalog_get_entry_size(),
        (disk_size + image_size) / GUESTMEM_PAGE_SIZE / 2);
    /* Reading more than the catalog can hold would only evict entries. */
    search->read_budget =
        MIN(max_read_size, 2 * catalog_pages * GUESTMEM_PAGE_SIZE);
    trace_halite_mig_search_begin(search->read_budget, catalog_pages,
                                  search->uses_io_log);
    if (!hmig_catalog_init(&search->catalog, catalog_pages, &error)) {
        halite_propagate_gerror(errp, error);
        hmig_search_release(search);
        return NULL;
    }
    aio_co_schedule(
        qemu_get_aio_context(),
        qemu_coroutine_create(run_search, g_rc_box_acquire(search)));
    return search;
}

const HmigCatalog *hmig_search_get_catalog(const HmigSearch *search)
{
    return &search->catalog;
}

bool hmig_search_is_done(const HmigSearch *search)
{
    return search->is_done;
}

uint64_t hmig_search_get_scanned_bytes(const HmigSearch *search)
{
    return qatomic_read(&search->scanned_bytes);
}

void hmig_search_set_link_class(HmigSearch *search, HmigLinkClass link_class)
{
    search->link_class = link_class;
}

void hmig_search_stop(HmigSearch *search)
{
    qatomic_set(&search->is_stopped, true);
}

void hmig_search_release(HmigSearch *search)
{
    hmig_search_stop(search);
    g_rc_box_release_full(search, clear_search);
}
