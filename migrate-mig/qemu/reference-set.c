/*
 * The reference sources of a migration: its disks and images
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <xxhash.h>

#include "migrate-mig/qemu/disk.h"
#include "migrate-mig/qemu/file-io.h"
#include "migrate-mig/qemu/io-log.h"
#include "migrate-mig/qemu/options.h"
#include "migrate-mig/qemu/reference-set.h"
#include "migrate-mig/qemu/trace.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "system/block-backend.h"
#include "util/buffer.h"

#define OPEN_TIMEOUT_MS 5000

HmigReferenceSet *hmig_reference_set_new(int fetch_timeout_ms)
{
    HmigReferenceSet *set = g_new0(HmigReferenceSet, 1);

    set->refcount = 1;
    set->ram_map = guestmem_ram_map_new_contiguous();
    set->fetch_timeout_ms = fetch_timeout_ms;
    return set;
}

HmigReferenceSet *hmig_reference_set_ref(HmigReferenceSet *set)
{
    qatomic_inc(&set->refcount);
    return set;
}

static void close_image(void *image, uint8_t *scratch)
{
    hmig_image_close(image);
}

static void close_images(HmigReferenceSet *set, HmigReferenceSource *sources)
{
    for (unsigned i = 0; i < set->source_count; i++) {
        if (sources[i].image) {
            hmig_workers_submit(set->image_worker, close_image,
                                sources[i].image);
        }
    }
}

static void free_reference_set(void *opaque)
{
    HmigReferenceSet *set = opaque;

    close_images(set, set->sources);
    g_clear_pointer(&set->image_worker, hmig_workers_release);
    hmig_disk_reader_count -= !!set->disk_workers;
    g_clear_pointer(&set->disk_workers, hmig_workers_release);
    g_slist_free_full(set->idle_buffers, halite_buffer_free);
    halite_budget_release(&set->reservation);
    hmig_ram_map_free(set->ram_map);
    g_free(set);
}

void hmig_reference_set_unref(HmigReferenceSet *set)
{
    if (qatomic_dec_fetch(&set->refcount) == 0) {
        aio_bh_schedule_oneshot(qemu_get_aio_context(), free_reference_set,
                                set);
    }
}

/* Reference-counted, since the worker may outlast the caller's timeout. */
typedef struct OpenRequest {
    char *path;
    GPtrArray *images;
    QemuSemaphore done;
} OpenRequest;

static void clear_open_request(void *opaque)
{
    OpenRequest *request = opaque;

    g_free(request->path);
    g_ptr_array_unref(request->images);
    qemu_sem_destroy(&request->done);
}

static void open_images(void *opaque, uint8_t *scratch)
{
    OpenRequest *request = opaque;

    request->images = hmig_images_open(request->path);
    qemu_sem_post(&request->done);
    g_atomic_rc_box_release_full(request, clear_open_request);
}

void hmig_reference_set_add_images_blocking(HmigReferenceSet *set,
                                            const char *path)
{
    OpenRequest *request = g_atomic_rc_box_new(OpenRequest);

    *request = (OpenRequest){ g_strdup(path) };
    qemu_sem_init(&request->done, 0);
    set->image_worker = hmig_workers_new("mig/image", 1, 0);
    hmig_workers_submit(set->image_worker, open_images,
                        g_atomic_rc_box_acquire(request));
    if (qemu_sem_timedwait(&request->done, OPEN_TIMEOUT_MS)) {
        warn_report("MiG cannot refer to %s: opening it takes more than %d ms",
                    path, OPEN_TIMEOUT_MS);
    } else {
        for (unsigned i = 0; i < request->images->len; i++) {
            HmigImage *image = g_steal_pointer(&request->images->pdata[i]);

            set->sources[set->source_count++] =
                (HmigReferenceSource){ hmig_image_get_offer(image),
                                       .image = image };
        }
    }
    g_atomic_rc_box_release_full(request, clear_open_request);
}

static bool start_disk_workers(HmigReferenceSet *set)
{
    /* The search and the reads of references have a queue of buffers each. */
    size_t size = hmig_workers_get_memory_size(HMIG_DISK_QUEUE_DEPTH,
                                               HMIG_FILE_READ_SIZE) +
                  (size_t)2 * HMIG_DISK_QUEUE_DEPTH * HMIG_FILE_READ_SIZE;

    if (!set->disk_workers &&
        halite_budget_reserve_optional(&set->reservation, size, 1)) {
        hmig_disk_reader_count++;
        set->disk_workers = hmig_workers_new("mig/disk", HMIG_DISK_QUEUE_DEPTH,
                                             HMIG_FILE_READ_SIZE);
    }
    return set->disk_workers;
}

void no_coroutine_fn hmig_reference_set_add_disks(HmigReferenceSet *set)
{
    if (!hmig_uses_feature(HMIG_FEATURE_BASE_DISK) &&
        !hmig_uses_feature(HMIG_FEATURE_WRITABLE_DISK)) {
        return;
    }
    for (BlockBackend *blk = blk_all_next(NULL);
         blk && set->source_count < HMIG_REFERENCE_SOURCES_MAX;
         blk = blk_all_next(blk)) {
        g_autofree char *name = blk_get_attached_dev_id(blk);

        if (!*name) {
            continue;
        }
        if (!hmig_disk_is_readable(blk)) {
            trace_halite_mig_skip_disk(
                name, "no medium, or reads cannot be cancelled");
        } else if (!start_disk_workers(set)) {
            trace_halite_mig_skip_disk(name, "memory budget");
        } else {
            trace_halite_mig_add_disk(name, set->source_count);
            set->sources[set->source_count++] = (HmigReferenceSource){
                .offer.name_hash = XXH3_64bits(name, strlen(name)),
                .device = blk_get_attached_dev(blk),
            };
        }
    }
}

static bool matches_offer(const HmigReferenceSource *source,
                          const HmigOffer *offer, bool by_name)
{
    if (offer->is_image) {
        return source->image &&
               (by_name ? source->offer.name_hash == offer->name_hash
                        : source->offer.image_id == offer->image_id);
    }
    return source->device && source->offer.name_hash == offer->name_hash;
}

void hmig_reference_set_match_offers(HmigReferenceSet *set,
                                     const HmigOffer *offers,
                                     unsigned offer_count)
{
    HmigReferenceSource unmatched[HMIG_REFERENCE_SOURCES_MAX];

    memcpy(unmatched, set->sources, sizeof(unmatched));
    memset(set->sources, 0, sizeof(unmatched));
    /* Match images by ID first, then by name: those are probably similar. */
    for (int by_name = 0; by_name < 2; by_name++) {
        for (unsigned i = 0; i < offer_count; i++) {
            HmigReferenceSource *source = &set->sources[i];

            for (unsigned j = 0; j < set->source_count; j++) {
                if (!source->device && !source->image &&
                    matches_offer(&unmatched[j], &offers[i], by_name)) {
                    trace_halite_mig_match_source(i, offers[i].is_image,
                                                  by_name);
                    *source = unmatched[j];
                    unmatched[j] = (HmigReferenceSource){ 0 };
                }
            }
        }
    }
    close_images(set, unmatched);
    set->source_count = offer_count;
}

uint8_t *hmig_reference_set_get_buffer(HmigReferenceSet *set)
{
    uint8_t *buffer = set->idle_buffers
                          ? set->idle_buffers->data
                          : halite_buffer_new(HMIG_FILE_READ_SIZE);

    set->idle_buffers = g_slist_remove(set->idle_buffers, buffer);
    return buffer;
}

void hmig_reference_set_put_buffer(HmigReferenceSet *set, uint8_t *buffer)
{
    set->idle_buffers = g_slist_prepend(set->idle_buffers, buffer);
}
