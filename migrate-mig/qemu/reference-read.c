/*
 * Read references for the encoder and the decoder, with a timeout
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "block/aio_task.h"
#include "migrate-mig/qemu/disk.h"
#include "migrate-mig/qemu/file-io.h"
#include "migrate-mig/qemu/io-log.h"
#include "migrate-mig/qemu/reference-read.h"
#include "migrate-mig/qemu/trace.h"
#include "qemu/lockable.h"
#include "qemu/main-loop.h"

#define MAX_RUN_PAGES (HMIG_FILE_READ_SIZE / GUESTMEM_PAGE_SIZE)
#define THROTTLE_TIMEOUT_US 500000 /* after it, sending is likely faster */
#define BACKOFF_US 10000000        /* without fetches, after a timeout */

/* Reference-counted, since the readers may outlast the caller's timeout. */
typedef struct Fetch {
    HmigReferenceSet *reference_set;
    QemuSemaphore done; /* posted by the disk reader and the image reader */
    /* Once @is_cancelled is set under @lock, no content is written. */
    QemuMutex lock;
    bool is_cancelled;
    size_t reference_count;
    HmigReference references[];
} Fetch;

static void clear_fetch(void *opaque)
{
    Fetch *fetch = opaque;

    qemu_sem_destroy(&fetch->done);
    qemu_mutex_destroy(&fetch->lock);
    hmig_reference_set_unref(fetch->reference_set);
}

static const HmigReferenceSource *get_source(const HmigReferenceSet *set,
                                             const HmigReference *reference)
{
    return &set->sources[HMIG_LAYER_SOURCE_INDEX(reference->layer_id)];
}

static void deliver_pages(Fetch *fetch, HmigReference *references, size_t count,
                          const uint8_t *pages)
{
    QEMU_LOCK_GUARD(&fetch->lock);
    for (size_t i = 0; i < count && !fetch->is_cancelled; i++) {
        memcpy(references[i].content, pages + i * GUESTMEM_PAGE_SIZE,
               GUESTMEM_PAGE_SIZE);
        references[i].is_read = true;
    }
}

static void finish_reader(Fetch *fetch, unsigned *fetch_count)
{
    qatomic_dec(fetch_count);
    qemu_sem_post(&fetch->done);
    g_atomic_rc_box_release_full(fetch, clear_fetch);
}

/* References to consecutive pages of one disk */
typedef struct ReferenceRun {
    AioTask task;
    Fetch *fetch;
    HmigDisk disk;
    HmigReference *references;
    size_t count;
} ReferenceRun;

static int coroutine_fn read_run(AioTask *task)
{
    ReferenceRun *run = container_of(task, ReferenceRun, task);
    uint8_t *buffer = hmig_reference_set_get_buffer(run->fetch->reference_set);

    if (hmig_disk_read(&run->disk, run->references->sector * HMIG_SECTOR_SIZE,
                       run->count * GUESTMEM_PAGE_SIZE, buffer) >= 0) {
        deliver_pages(run->fetch, run->references, run->count, buffer);
    }
    hmig_reference_set_put_buffer(run->fetch->reference_set, buffer);
    return 0;
}

static void coroutine_fn read_disks(void *opaque)
{
    Fetch *fetch = opaque;
    AioTaskPool *pool = aio_task_pool_new(HMIG_DISK_QUEUE_DEPTH);
    HmigReference *references_end = fetch->references + fetch->reference_count;
    HmigDisk disk = {
        .workers = fetch->reference_set->disk_workers,
        .is_cancelled = &fetch->is_cancelled,
        .throttle_deadline_us = g_get_monotonic_time() + THROTTLE_TIMEOUT_US,
    };

    for (HmigReference *reference = fetch->references, *run_end;
         reference < references_end; reference = run_end) {
        for (run_end = reference + 1;
             run_end < references_end && run_end - reference < MAX_RUN_PAGES &&
             run_end->layer_id == reference->layer_id &&
             run_end->sector == run_end[-1].sector + HMIG_PAGE_SECTORS;
             run_end++) {
        }
        disk.device = get_source(fetch->reference_set, reference)->device;
        if (disk.device) {
            ReferenceRun *run = g_new(ReferenceRun, 1);

            *run = (ReferenceRun){ { .func = read_run },
                                   fetch,
                                   disk,
                                   reference,
                                   run_end - reference };
            aio_task_pool_start_task(pool, &run->task);
        }
    }
    aio_task_pool_wait_all(pool);
    aio_task_pool_free(pool);
    finish_reader(fetch, &fetch->reference_set->disk_fetch_count);
}

static void start_disk_reader(void *opaque)
{
    qemu_coroutine_enter(qemu_coroutine_create(read_disks, opaque));
}

static void read_images(void *opaque, uint8_t *scratch)
{
    Fetch *fetch = opaque;

    for (size_t i = 0;
         i < fetch->reference_count && !qatomic_read(&fetch->is_cancelled);
         i++) {
        HmigReference *reference = &fetch->references[i];
        HmigImage *image = get_source(fetch->reference_set, reference)->image;
        const uint8_t *page =
            image ? hmig_image_read_page(image, fetch->reference_set->ram_map,
                                         reference->sector / HMIG_PAGE_SECTORS)
                  : NULL;

        if (page) {
            deliver_pages(fetch, reference, 1, page);
        }
    }
    finish_reader(fetch, &fetch->reference_set->image_fetch_count);
}

/*
 * Return the number of readers started.  One that is still blocked in an
 * earlier fetch is skipped.
 */
static int start_readers(Fetch *fetch)
{
    HmigReferenceSet *set = fetch->reference_set;
    bool has_disks = false, has_images = false;
    int reader_count = 0;

    for (size_t i = 0; i < fetch->reference_count; i++) {
        has_disks |= !!get_source(set, &fetch->references[i])->device;
        has_images |= !!get_source(set, &fetch->references[i])->image;
    }
    if (has_disks && !qatomic_cmpxchg(&set->disk_fetch_count, 0, 1)) {
        aio_bh_schedule_oneshot(qemu_get_aio_context(), start_disk_reader,
                                g_atomic_rc_box_acquire(fetch));
        reader_count++;
    }
    if (has_images && !qatomic_cmpxchg(&set->image_fetch_count, 0, 1)) {
        hmig_workers_submit(set->image_worker, read_images,
                            g_atomic_rc_box_acquire(fetch));
        reader_count++;
    }
    return reader_count;
}

static void fetch_references(void *opaque, HmigReference *references,
                             size_t count)
{
    HmigReferenceSet *set = opaque;
    Fetch *fetch;

    for (size_t i = 0; i < count; i++) {
        references[i].is_read = false;
    }
    if (g_get_monotonic_time() < set->next_fetch_us) {
        trace_halite_mig_fetch_skip(count);
        return;
    }
    fetch =
        g_atomic_rc_box_alloc0(sizeof(*fetch) + count * sizeof(*references));
    fetch->reference_set = hmig_reference_set_ref(set);
    fetch->reference_count = count;
    memcpy(fetch->references, references, count * sizeof(*references));
    qemu_sem_init(&fetch->done, 0);
    qemu_mutex_init(&fetch->lock);

    for (int reader_count = start_readers(fetch); reader_count;
         reader_count--) {
        if (qemu_sem_timedwait(&fetch->done, set->fetch_timeout_ms)) {
            trace_halite_mig_fetch_timeout(count, set->fetch_timeout_ms);
            set->next_fetch_us = g_get_monotonic_time() + BACKOFF_US;
            break;
        }
    }
    WITH_QEMU_LOCK_GUARD(&fetch->lock) {
        qatomic_set(&fetch->is_cancelled, true);
        memcpy(references, fetch->references, count * sizeof(*references));
    }
    g_atomic_rc_box_release_full(fetch, clear_fetch);
}

static uint8_t *get_host_address(void *opaque, uint32_t page)
{
    return guestmem_ram_map_get_host(((HmigReferenceSet *)opaque)->ram_map,
                                     page);
}

static uint32_t count_holes(void *opaque, uint32_t page)
{
    return guestmem_ram_map_count_holes(((HmigReferenceSet *)opaque)->ram_map,
                                        page);
}

/* The guest will not read the sector again, but a later migration needs it.
 */
static void log_reference(void *opaque, uint32_t page, HmigLocation location)
{
    HmigReferenceSet *set = opaque;
    QEMUIOVector qiov;

    qemu_iovec_init_buf(&qiov, get_host_address(set, page), GUESTMEM_PAGE_SIZE);
    hmig_io_log_record(
        set->sources[HMIG_LAYER_SOURCE_INDEX(location.layer_id)].device,
        location.sector * HMIG_SECTOR_SIZE, &qiov);
}

HmigGuest hmig_reference_set_get_guest(HmigReferenceSet *set)
{
    HmigGuest guest = {
        .page_count = set->ram_map->end_page,
        .get_host_address = get_host_address,
        .read_references = fetch_references,
        .record_location = log_reference,
        .opaque = set,
        .count_holes = count_holes,
    };

    for (unsigned i = 0; i < set->source_count; i++) {
        guest.image_mask |= (uint32_t)!!set->sources[i].image << i;
    }
    return guest;
}
