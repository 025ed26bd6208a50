/*
 * Halite images and libvirt save files as reference sources
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <xxhash.h>

#include "image/page-map.h"
#include "image/scan.h"
#include "migrate-mig/qemu/image.h"
#include "migrate-mig/qemu/trace.h"
#include "qemu/error-report.h"
#include "util/budget.h"
#include "util/buffer.h"

/* The index and its encoded form, twice: a scan builds its own. */
#define INDEX_BYTES_PER_PAGE 32

struct HmigImage {
    HaliteReservation reservation;
    char *name;
    HaliteReader *reader;

    /* Set by the first read; the pointers stay NULL if the index is damaged. */
    bool is_index_loaded;
    HaliteIndex *index;
    HalitePageMap *page_map;
    HaliteCompressor *compressor;

    /* A cache of one locality block, and one decompressed memory block of it */
    uint32_t block_index;                  /* or HMIG_NO_INDEX */
    HaliteBlock block;                     /* points into @record */
    const HaliteMemoryBlock *memory_block; /* in @decompressed, or NULL */
    uint8_t record[HALITE_RECORD_SIZE_MAX];
    uint8_t decompressed[HALITE_MEMORY_BLOCK_SIZE];
};

static const GuestmemRamMap *get_ram_map(const HmigImage *image)
{
    return image->reader->machine.ram_map;
}

static void add_image(GPtrArray *images, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(HaliteSource) source = halite_source_open_file(path, &error);
    g_autoptr(HaliteReader) reader =
        source ? halite_reader_new(source, 0) : NULL;
    HmigImage *image;

    if (!reader || !halite_reader_read_head(reader, &error)) {
        warn_report("MiG cannot refer to %s: %s", path, error->message);
        return;
    }
    image = halite_buffer_new(sizeof(*image));
    image->name = g_path_get_basename(path);
    image->reader = g_steal_pointer(&reader);
    image->block_index = HMIG_NO_INDEX;
    g_ptr_array_add(images, image);
}

static int compare_newest_first(const void *left, const void *right)
{
    int64_t left_time = get_ram_map(*(HmigImage *const *)left)->creation_time;
    int64_t right_time = get_ram_map(*(HmigImage *const *)right)->creation_time;

    return (left_time < right_time) - (left_time > right_time);
}

static bool reserve_memory(HmigImage *image)
{
    const GuestmemRamMap *ram_map = get_ram_map(image);
    uint64_t size =
        sizeof(*image) + ram_map->end_page * sizeof(*image->page_map->entries) +
        guestmem_ram_map_count_pages(ram_map) * INDEX_BYTES_PER_PAGE;

    if (!halite_budget_reserve_optional(&image->reservation, size, 1)) {
        warn_report(
            "MiG cannot refer to %s: the memory budget does not leave %" PRIu64
            " MiB",
            image->name, DIV_ROUND_UP(size, 1 << 20));
        return false;
    }
    trace_halite_mig_add_image(image->name, image->reader->base, size);
    return true;
}

GPtrArray *hmig_images_open(const char *path)
{
    GPtrArray *images =
        g_ptr_array_new_with_free_func((GDestroyNotify)hmig_image_close);
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    const char *name;

    if (!directory) {
        add_image(images, path);
    }
    while (directory && (name = g_dir_read_name(directory))) {
        g_autofree char *file_path = g_build_filename(path, name, NULL);

        if (g_file_test(file_path, G_FILE_TEST_IS_REGULAR)) {
            add_image(images, file_path);
            g_ptr_array_sort(images, compare_newest_first);
            g_ptr_array_set_size(images, MIN(images->len, HMIG_IMAGES_MAX));
        }
    }
    for (unsigned i = 0; i < images->len; i++) {
        if (!reserve_memory(images->pdata[i])) {
            g_ptr_array_set_size(images, i);
        }
    }
    return images;
}

void hmig_image_close(HmigImage *image)
{
    if (image) {
        g_clear_pointer(&image->page_map, halite_page_map_free);
        g_clear_pointer(&image->index, halite_index_free);
        g_clear_pointer(&image->compressor, halite_compressor_free);
        halite_reader_free(image->reader);
        g_free(image->name);
        halite_budget_release(&image->reservation);
        halite_buffer_free(image);
    }
}

HmigOffer hmig_image_get_offer(const HmigImage *image)
{
    return (HmigOffer){ true, XXH3_64bits(image->name, strlen(image->name)),
                        image->reader->header.id };
}

/*
 * Return the page of @to that has the RAM block and offset of @page in @from,
 * or HMIG_NO_INDEX.
 */
static uint32_t translate_page(const GuestmemRamMap *from,
                               const GuestmemRamMap *to, uint64_t page)
{
    const GuestmemRegion *from_region =
        page < from->end_page ? guestmem_ram_map_find_by_page(from, page)
                              : NULL;
    const GuestmemRegion *to_region =
        from_region ? guestmem_ram_map_find_by_name(to, from_region->name)
                    : NULL;

    if (!to_region || page - from_region->first_page >= to_region->page_count) {
        return HMIG_NO_INDEX;
    }
    return to_region->first_page + (page - from_region->first_page);
}

static void load_index(HmigImage *image)
{
    HaliteReader *reader = image->reader;
    g_autoptr(GError) error = NULL;

    image->is_index_loaded = true;
    image->index = halite_reader_seek_tail(reader, &error);
    if (!image->index) {
        warn_report("MiG cannot refer to %s: %s", image->name, error->message);
        return;
    }
    image->page_map = halite_page_map_new(image->index, NULL);
    image->compressor = halite_compressor_new(reader->header.codec, 0,
                                              reader->machine.dictionary);
    trace_halite_mig_image_load_index(image->name);
}

static bool load_block(HmigImage *image, uint32_t block_index)
{
    g_autoptr(GError) error = NULL;

    if (image->block_index == block_index) {
        return true;
    }
    image->block_index = HMIG_NO_INDEX;
    image->memory_block = NULL;
    if (!halite_reader_read_block(image->reader, image->index, block_index,
                                  (HaliteRecord *)image->record, &image->block,
                                  &error)) {
        trace_halite_mig_image_read_error(block_index, error->message);
        return false;
    }
    image->block_index = block_index;
    return true;
}

const uint8_t *hmig_image_read_page(HmigImage *image,
                                    const GuestmemRamMap *ram_map,
                                    uint64_t page)
{
    uint32_t image_page = translate_page(ram_map, get_ram_map(image), page);
    const HaliteMemoryBlock *memory_block;
    HalitePageLocation location;
    uint32_t page_index;

    if (!image->is_index_loaded) {
        load_index(image);
    }
    if (!image->page_map || image_page == HMIG_NO_INDEX ||
        !halite_page_map_find(image->page_map, image_page, &location) ||
        !load_block(image, location.block_index)) {
        return NULL;
    }
    /* This reduces @page_index to an index within the memory block. */
    page_index = location.index_in_block;
    memory_block = halite_block_find(&image->block, &page_index);
    if (image->memory_block != memory_block) {
        image->memory_block = NULL;
        if (!halite_memory_block_decompress(memory_block, image->compressor,
                                            image->decompressed, NULL)) {
            return NULL;
        }
        image->memory_block = memory_block;
    }
    return image->decompressed + page_index * GUESTMEM_PAGE_SIZE;
}

typedef struct ImageScan {
    const HaliteReader *reader;
    const GuestmemRamMap *ram_map;
    HmigImagePageFn *fn;
    void *opaque;
} ImageScan;

static bool scan_page(void *opaque, uint32_t slot, uint32_t image_page,
                      const uint8_t *content, GError **error)
{
    ImageScan *scan = opaque;
    uint32_t page = translate_page(scan->reader->machine.ram_map, scan->ram_map,
                                   image_page);

    return page == HMIG_NO_INDEX || scan->fn(scan->opaque, page, content) ||
           halite_fail(error, HALITE_ERROR_CANCELLED, "cancelled");
}

void hmig_image_scan_blocking(const HmigImage *image,
                              const GuestmemRamMap *ram_map,
                              HmigImagePageFn *fn, void *opaque)
{
    g_autoptr(HaliteReader) reader =
        halite_reader_new(image->reader->source, 0);
    g_autoptr(HaliteIndex) index = NULL;
    g_autoptr(GError) error = NULL;
    ImageScan scan = { reader, ram_map, fn, opaque };
    HaliteProgress progress = { 0 };

    if (halite_reader_read_head(reader, &error)) {
        index =
            halite_scan_blocking(reader, scan_page, &scan, &progress, &error);
    }
    trace_halite_mig_image_scan_end(image->name, index ? "" : error->message);
    if (!index && error->code != HALITE_ERROR_CANCELLED) {
        warn_report("MiG cannot refer to all of %s: %s", image->name,
                    error->message);
    }
}
