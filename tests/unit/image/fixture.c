/*
 * Test fixture: synthetic guest RAM and images of it
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/image/fixture.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "image/eager-load.h"

static void add_region(GuestmemRamMap *ram, const char *name,
                       uint32_t page_count, int fd, bool main_ram)
{
    GuestmemRegion *region = guestmem_ram_map_add_region(
        ram, name, page_count * GUESTMEM_PAGE_SIZE, nullptr);
    size_t size = region->host.size;
    /* A guard page keeps mappings from merging, as in QEMU. */
    uint8_t *reserved = mmap(nullptr, size + GUESTMEM_PAGE_SIZE, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_true(fd < 0 || !ftruncate(fd, size));
    region->is_main_ram = main_ram;
    region->host.fd = fd;
    region->host.shared = fd >= 0;
    region->host.base = mmap(
        reserved, size, PROT_READ | PROT_WRITE,
        MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), fd, 0);
    assert_ptr_equal(region->host.base, reserved);
}

GuestmemRamMap *fixture_ram_new(uint32_t page_count)
{
    GuestmemRamMap *ram = guestmem_ram_map_new("test", 0);

    add_region(ram, "anonymous", page_count, -1, true);
    add_region(ram, "memfd", page_count, memfd_create("ram", 0), true);
    add_region(ram, "rom", 3, -1, false);
    return ram;
}

void fixture_ram_free(GuestmemRamMap *ram)
{
    GUESTMEM_FOREACH_REGION(region, ram) {
        munmap(region->host.base, region->host.size + GUESTMEM_PAGE_SIZE);
        close(region->host.fd);
    }
    guestmem_ram_map_free(ram);
}

static uint64_t hash_u64(uint64_t x)
{
    x = (x + 1) * 0x9e3779b97f4a7c15;
    return (x ^ x >> 29) * 0xbf58476d1ce4e5b9 >> 7;
}

static bool is_zero_page(uint32_t page, uint32_t version)
{
    return hash_u64((uint64_t)version << 32 | page) % 8 < 2;
}

void fixture_generate_page(uint8_t *content, uint32_t page, uint32_t version)
{
    uint64_t key = hash_u64((uint64_t)version << 32 | page);
    unsigned kind = key % 8;

    memset(content, 0, GUESTMEM_PAGE_SIZE);
    if (is_zero_page(page, version)) {
        return;
    }
    key = kind == 2 ? key / 8 % 4 : key;
    for (size_t offset = 0; offset < GUESTMEM_PAGE_SIZE;
         offset += kind == 3 ? 8 : 512) {
        uint64_t word = hash_u64(key + offset);

        memcpy(content + offset, &word, sizeof(word));
    }
}

bool fixture_page_has_version(const GuestmemRamMap *ram, uint32_t page,
                              uint32_t version)
{
    uint8_t content[GUESTMEM_PAGE_SIZE];

    fixture_generate_page(content, page, version);
    return !memcmp(content, guestmem_ram_map_get_host(ram, page),
                   GUESTMEM_PAGE_SIZE);
}

void fixture_fill_ram(const GuestmemRamMap *ram)
{
    for (uint32_t page = 0; page < ram->end_page; page++) {
        if (guestmem_ram_map_find_by_page(ram, page) &&
            !is_zero_page(page, 0)) {
            fixture_generate_page(guestmem_ram_map_get_host(ram, page), page,
                                  0);
        }
    }
}

void fixture_assert_ram_filled(const GuestmemRamMap *ram)
{
    for (uint32_t page = 0; page < ram->end_page; page++) {
        if (guestmem_ram_map_find_by_page(ram, page) &&
            !fixture_page_has_version(ram, page, 0)) {
            fail_msg("page %u has the wrong content", page);
        }
    }
}

TestImage *fixture_image_new(void)
{
    TestImage *image = g_new(TestImage, 1);

    *image = (TestImage){ g_string_new(nullptr), -1 };
    return image;
}

void fixture_image_free(TestImage *image)
{
    g_string_free(image->bytes, true);
    g_free(image);
}

static bool write_image(void *opaque, const void *data, size_t size,
                        GError **error)
{
    TestImage *image = opaque;

    while (image->is_stalled) {
        g_usleep(1000);
    }
    if (!image->remaining_write_count--) {
        return halite_fail(error, HALITE_ERROR_SYSTEM, "injected write error");
    }
    g_string_append_len(image->bytes, data, size);
    return true;
}

HaliteSink fixture_create_sink(TestImage *image, HaliteCodecId codec)
{
    return (HaliteSink){ write_image, image, codec, 1 };
}

static bool never_cancel(GError **error)
{
    return true;
}

static HalitePart *create_part(HaliteRecordType type, const GuestmemRamMap *ram,
                               const char *text)
{
    HalitePart *part = halite_machine_state_new_part(type, ram);

    assert_true(halite_part_append(part, text, strlen(text), nullptr));
    return part;
}

static void assert_part_equal(const HalitePart *part, const char *expected)
{
    g_autoptr(HalitePartReader) reader = halite_part_reader_new(part);
    char text[64] = "";

    halite_part_read(reader, text, sizeof(text) - 1);
    assert_string_equal(text, expected);
}

void fixture_save_init(HaliteSave *save, const GuestmemRamMap *ram,
                       HaliteSink sink, HaliteProgress *progress)
{
    *save = (HaliteSave){
        .machine = { guestmem_ram_map_copy(ram),
                     create_part(HALITE_RECORD_SETUP, ram, FIXTURE_SETUP_STATE),
                     create_part(HALITE_RECORD_DEVICES, ram,
                                 FIXTURE_DEVICE_STATE),
                     create_part(HALITE_RECORD_LATE, ram, "") },
        .sink = sink,
        .progress = progress,
        .check_cancelled_cb = never_cancel,
    };
    guestmem_guest_init(&save->guest);
}

bool fixture_save_run(HaliteSave *save, GError **error)
{
    return halite_save_ram_blocking(save, error) &&
           halite_writer_finish_blocking(save->writer, error);
}

TestImage *fixture_create_image(uint32_t page_count, HaliteCodecId codec)
{
    GuestmemRamMap *ram = fixture_ram_new(page_count);
    TestImage *image = fixture_image_new();
    HaliteProgress progress = { 0 };
    g_auto(HaliteSave) save;

    fixture_fill_ram(ram);
    fixture_save_init(&save, ram, fixture_create_sink(image, codec), &progress);
    assert_true(fixture_save_run(&save, nullptr));
    assert_int_equal(progress.remaining_bytes, 0);
    assert_int_equal(progress.image_bytes, image->bytes->len);
    fixture_ram_free(ram);
    return image;
}

HaliteReader *fixture_reader_new(const void *bytes, size_t size)
{
    int fd = memfd_create("image", 0);
    g_autoptr(HaliteSource) source = nullptr;

    assert_int_equal(write(fd, bytes, size), size);
    source = halite_source_new_file(fd, nullptr);
    return halite_reader_new(source, 0);
}

void fixture_reader_free(HaliteReader *reader)
{
    close(reader->source->fd);
    halite_reader_free(reader);
}

bool fixture_bind_ram(HaliteReader *reader, const GuestmemRamMap *ram)
{
    GUESTMEM_FOREACH_REGION(region, reader->machine.ram_map) {
        const GuestmemRegion *host_region =
            guestmem_ram_map_find_by_name(ram, region->name);

        if (!host_region || host_region->page_count != region->page_count) {
            return false;
        }
        region->host = host_region->host;
        region->is_main_ram = host_region->is_main_ram;
    }
    return true;
}

void fixture_assert_image_loads(const TestImage *image, uint32_t page_count)
{
    HaliteReader *reader =
        fixture_reader_new(image->bytes->str, image->bytes->len);
    GuestmemRamMap *ram = fixture_ram_new(page_count);
    HaliteProgress progress = { 0 };

    /* The load must overwrite existing content. */
    GUESTMEM_FOREACH_REGION(region, ram) {
        memset(region->host.base, 0x5a, region->host.size / 2);
    }
    assert_true(halite_reader_read_head(reader, nullptr) &&
                fixture_bind_ram(reader, ram));
    assert_true(halite_eager_load_blocking(reader, &progress, nullptr));
    assert_part_equal(reader->machine.setup, FIXTURE_SETUP_STATE);
    assert_part_equal(reader->machine.devices, FIXTURE_DEVICE_STATE);
    fixture_assert_ram_filled(ram);
    fixture_ram_free(ram);
    fixture_reader_free(reader);
}

int fixture_open_userfaultfd(void)
{
    int uffd = syscall(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY);

    assert_true(uffd >= 0);
    return uffd;
}

void fixture_abort_on_fatal_error(const GError *error)
{
    g_error("RAM is lost: %s", error->message);
}
