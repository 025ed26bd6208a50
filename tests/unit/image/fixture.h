/*
 * Test fixture: synthetic guest RAM and images of it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_IMAGE_FIXTURE_H
#define TESTS_UNIT_IMAGE_FIXTURE_H

/* clang-format off */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
/* clang-format on */

#include "halite/save/save.h"
#include "image/reader.h"

#define FIXTURE_SETUP_STATE "setup state"
#define FIXTURE_DEVICE_STATE "device state"

/*
 * Empty regions: anonymous and memfd RAM of @page_count each, and a small ROM.
 */
GuestmemRamMap *fixture_ram_new(uint32_t page_count);
void fixture_ram_free(GuestmemRamMap *ram);

/* The content of @page at @version: zero, duplicate, sparse or random. */
void fixture_generate_page(uint8_t *content, uint32_t page, uint32_t version);
bool fixture_page_has_version(const GuestmemRamMap *ram, uint32_t page,
                              uint32_t version);

/* Write version 0 of every page, but leave zero pages untouched. */
void fixture_fill_ram(const GuestmemRamMap *ram);
void fixture_assert_ram_filled(const GuestmemRamMap *ram);

typedef struct TestImage {
    GString *bytes;
    int remaining_write_count; /* before one fails; negative for no limit */
    _Atomic bool is_stalled;   /* writes block while this is set */
} TestImage;

TestImage *fixture_image_new(void);
void fixture_image_free(TestImage *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TestImage, fixture_image_free)

HaliteSink fixture_create_sink(TestImage *image, HaliteCodecId codec);

/* Prepare a save of @ram, which the caller may adjust before running it. */
void fixture_save_init(HaliteSave *save, const GuestmemRamMap *ram,
                       HaliteSink sink, HaliteProgress *progress);
bool fixture_save_run(HaliteSave *save, GError **error);

/* An image of filled RAM. */
TestImage *fixture_create_image(uint32_t page_count, HaliteCodecId codec);

/* A reader of a new file with this content.  Its head has not been read. */
HaliteReader *fixture_reader_new(const void *bytes, size_t size);
void fixture_reader_free(HaliteReader *reader);

/* Back the reader's regions with the memory of @ram; false if they differ. */
bool fixture_bind_ram(HaliteReader *reader, const GuestmemRamMap *ram);

/* Load @image eagerly, and compare it with filled RAM. */
void fixture_assert_image_loads(const TestImage *image, uint32_t page_count);

int fixture_open_userfaultfd(void);
G_GNUC_NORETURN void fixture_abort_on_fatal_error(const GError *error);

#endif
