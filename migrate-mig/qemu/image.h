/*
 * Halite images and libvirt save files as reference sources
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_IMAGE_H
#define MIGRATE_MIG_QEMU_IMAGE_H

#include "migrate-mig/qemu/ram-map.h"

#define HMIG_IMAGES_MAX 4

/*
 * All functions except hmig_image_get_offer() may block on the file system.
 * Page numbers are those of MiG's @ram_map, not the image's.
 */
typedef struct HmigImage HmigImage;

/*
 * Open the newest images at @path, a file or a directory, as far as the memory
 * budget allows.  Return an array of HmigImage, with the newest first.
 */
GPtrArray *hmig_images_open(const char *path);
void hmig_image_close(HmigImage *image);

HmigOffer hmig_image_get_offer(const HmigImage *image);

/*
 * Return the image's content for @page, which may be any number, or NULL.  It
 * is valid until the next call.  From one thread only.
 */
const uint8_t *hmig_image_read_page(HmigImage *image,
                                    const GuestmemRamMap *ram_map,
                                    uint64_t page);

/* Called from several threads at once.  Return false to end the scan. */
typedef bool HmigImagePageFn(void *opaque, uint32_t page,
                             const uint8_t *content);

/* Call @fn for each distinct page, up to the first damage.  Any thread. */
void hmig_image_scan_blocking(const HmigImage *image,
                              const GuestmemRamMap *ram_map,
                              HmigImagePageFn *fn, void *opaque);

#endif
