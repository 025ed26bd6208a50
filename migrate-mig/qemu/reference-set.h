/*
 * The reference sources of a migration: its disks and images
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_REFERENCE_SET_H
#define MIGRATE_MIG_QEMU_REFERENCE_SET_H

#include "migrate-mig/qemu/image.h"
#include "migrate-mig/qemu/workers.h"
#include "util/budget.h"

/* For the search, and separately for the reads of references. */
#define HMIG_DISK_QUEUE_DEPTH 8

/* A device's disk or an image; or neither, if this end lacks it. */
typedef struct HmigReferenceSource {
    HmigOffer offer;
    const DeviceState *device; /* never dereferenced */
    HmigImage *image;
} HmigReferenceSource;

/*
 * One end's RAM map, and its sources in the order of the destination's offers.
 * It is reference-counted, since a read may outlast the migration.
 */
typedef struct HmigReferenceSet {
    unsigned refcount;
    GuestmemRamMap *ram_map;
    HmigReferenceSource sources[HMIG_REFERENCE_SOURCES_MAX];
    unsigned source_count;

    HaliteReservation reservation;
    HmigWorkers *disk_workers; /* set if there are disks */
    HmigWorkers *image_worker; /* set if there are images */
    GSList *idle_buffers;      /* only for the main loop */

    /* For reference-read.c */
    int fetch_timeout_ms;
    int64_t next_fetch_us; /* no fetch begins before this monotonic time */
    unsigned disk_fetch_count, image_fetch_count; /* 0 or 1; atomic */
} HmigReferenceSet;

/* Any thread */
HmigReferenceSet *hmig_reference_set_new(int fetch_timeout_ms);
HmigReferenceSet *hmig_reference_set_ref(HmigReferenceSet *set);
void hmig_reference_set_unref(HmigReferenceSet *set);

/* Without the BQL.  After a timeout, this warns and adds no image. */
void hmig_reference_set_add_images_blocking(HmigReferenceSet *set,
                                            const char *path);

/* The rest needs the BQL. */

/* Add the disks that the settings and the memory budget allow. */
void no_coroutine_fn hmig_reference_set_add_disks(HmigReferenceSet *set);

/* Keep the sources that match the destination's @offers, in their order. */
void hmig_reference_set_match_offers(HmigReferenceSet *set,
                                     const HmigOffer *offers,
                                     unsigned offer_count);

/* Buffers of HMIG_FILE_READ_SIZE, for reads of disks. */
uint8_t *hmig_reference_set_get_buffer(HmigReferenceSet *set);
void hmig_reference_set_put_buffer(HmigReferenceSet *set, uint8_t *buffer);

#endif
