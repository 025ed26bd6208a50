/*
 * Read a Linux guest's memory management structures
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/linux-kernel.h"

#include <inttypes.h>

#include "guestmem/frame-set.h"
#include "util/error.h"

static constexpr uint64_t UTS_RELEASE_OFFSET = 130; /* in struct new_utsname */
/* SECTION_MARKED_PRESENT | SECTION_HAS_MEM_MAP | SECTION_IS_ONLINE */
static constexpr uint64_t SECTION_ONLINE_FLAGS = 7;
static constexpr unsigned MAX_ZONES = 8;
static constexpr uint64_t MAX_FRAMES = 1ULL << 40;
static constexpr unsigned LIST_HEAD_SIZE = 16;

static uint64_t load_le64(const char *bytes)
{
    uint64_t value;

    memcpy(&value, bytes, sizeof(value));
    return GUINT64_FROM_LE(value);
}

static bool read_virtual(GuestmemKernel *kernel, uint64_t address, void *buffer,
                         size_t size)
{
    const GuestmemView *view = kernel->paging.view;

    for (size_t copied_size = 0, copy_size; copied_size < size;
         copied_size += copy_size) {
        size_t offset = (address + copied_size) % GUESTMEM_PAGE_SIZE;
        uint64_t page_address = address + copied_size - offset;

        if (!guestmem_is_kernel_address(page_address)) {
            return false;
        }
        if (page_address != kernel->cached_address) {
            GuestmemWalkPath path;
            uint64_t gfn = guestmem_translate_address(
                &kernel->paging, kernel->root, page_address, &path);

            kernel->cached_address = page_address;
            kernel->cached_page = gfn == GUESTMEM_NO_FRAME
                                      ? nullptr
                                      : view->get_page(view->opaque, gfn);
        }
        if (!kernel->cached_page) {
            return false;
        }
        copy_size = MIN(size - copied_size, GUESTMEM_PAGE_SIZE - offset);
        memcpy((char *)buffer + copied_size, kernel->cached_page + offset,
               copy_size);
    }
    return true;
}

static bool read_virtual_le64(GuestmemKernel *kernel, uint64_t address,
                              uint64_t *value)
{
    char bytes[8];

    if (!read_virtual(kernel, address, bytes, sizeof(bytes))) {
        return false;
    }
    *value = load_le64(bytes);
    return true;
}

/*
 * Return the vmemmap base recorded in @gfn's memory section, or 0 if the
 * section is not online.
 */
static uint64_t get_section_vmemmap(GuestmemKernel *kernel, uint64_t gfn)
{
    const GuestmemVmcoreinfo *info = &kernel->info;
    uint64_t section_index = gfn >> (info->section_bits - GUESTMEM_PAGE_BITS);
    uint64_t sections_per_root = GUESTMEM_PAGE_SIZE / info->section_size;
    uint64_t root_address, mem_map;

    if (section_index / sections_per_root >= info->section_root_count ||
        !read_virtual_le64(
            kernel, info->mem_section + section_index / sections_per_root * 8,
            &root_address) ||
        !read_virtual_le64(kernel,
                           root_address +
                               section_index % sections_per_root *
                                   info->section_size +
                               info->section_mem_map_offset,
                           &mem_map) ||
        (mem_map & SECTION_ONLINE_FLAGS) != SECTION_ONLINE_FLAGS) {
        return 0;
    }
    return mem_map & -(uint64_t)GUESTMEM_PAGE_SIZE;
}

static bool cpu_runs_kernel(const GuestmemKernel *kernel,
                            const GuestmemCpu *cpu)
{
    const GuestmemPaging *paging = &kernel->paging;
    unsigned last_index = GUESTMEM_TABLE_ENTRIES - 1;
    uint64_t image_table =
        guestmem_table_get_target(paging, kernel->root, last_index);
    uint64_t root = guestmem_pte_get_frame(paging, cpu->cr3);

    /* With PTI, user mode runs on the second frame of a pair of roots. */
    return guestmem_cpu_get_paging_levels(cpu) == paging->level_count &&
           (guestmem_table_get_target(paging, root, last_index) ==
                image_table ||
            guestmem_table_get_target(paging, root & ~1ULL, last_index) ==
                image_table);
}

/*
 * Check every CPU.  During kexec or a resume from hibernation, one CPU
 * overwrites pages that are free according to the kernel that the parked CPUs
 * still map.
 */
static bool check_cpus(const GuestmemKernel *kernel, GError **error)
{
    const GuestmemView *view = kernel->paging.view;

    if (!view->cpu_count) {
        return halite_fail_unsupported(error, "the guest has no CPU");
    }
    for (size_t i = 0; i < view->cpu_count; i++) {
        const GuestmemCpu *cpu = &view->cpus[i];

        if (!guestmem_cpu_is_unstarted(view, cpu) &&
            !cpu_runs_kernel(kernel, cpu)) {
            return halite_fail_unsupported(
                error,
                "CPU %zu is not running the kernel of vmcoreinfo: it uses %d "
                "paging levels (expected %d) and CR3 0x%" PRIx64,
                i, guestmem_cpu_get_paging_levels(cpu),
                kernel->paging.level_count, cpu->cr3);
        }
    }
    return true;
}

static bool check_release(GuestmemKernel *kernel, GError **error)
{
    const GuestmemVmcoreinfo *info = &kernel->info;
    char release[sizeof(info->release) + 1] = {};

    if (!read_virtual(kernel,
                      info->init_uts_ns + info->uts_name_offset +
                          UTS_RELEASE_OFFSET,
                      release, sizeof(info->release))) {
        return halite_fail_unsupported(
            error, "vmcoreinfo's init_uts_ns at 0x%" PRIx64 " is unreadable",
            info->init_uts_ns);
    }
    if (strcmp(release, info->release) != 0) {
        g_autofree char *note_release = g_strescape(info->release, nullptr);
        g_autofree char *running_release = g_strescape(release, nullptr);

        return halite_fail_unsupported(
            error,
            "vmcoreinfo is for another kernel release: '%s', expected '%s'",
            note_release, running_release);
    }
    return true;
}

bool guestmem_kernel_open(GuestmemKernel *kernel, const GuestmemView *view,
                          GError **error)
{
    const GuestmemVmcoreinfo *info = &kernel->info;
    GuestmemWalkPath path;

    *kernel = (GuestmemKernel){ .cached_section = UINT64_MAX };
    if (!guestmem_vmcoreinfo_read(view, &kernel->info, error)) {
        return false;
    }
    kernel->paging =
        (GuestmemPaging){ view, 4 + info->pgtable_l5_enabled, info->sme_mask };
    kernel->root =
        (info->init_top_pgt - GUESTMEM_KERNEL_IMAGE_BASE + info->phys_base) >>
        GUESTMEM_PAGE_BITS;
    if (info->init_top_pgt < GUESTMEM_KERNEL_IMAGE_BASE ||
        guestmem_translate_address(&kernel->paging, kernel->root,
                                   info->init_top_pgt, &path) != kernel->root) {
        return halite_fail_unsupported(
            error,
            "vmcoreinfo does not name a kernel's page tables: init_top_pgt "
            "0x%" PRIx64 " does not translate to its own frame 0x%" PRIx64,
            info->init_top_pgt, kernel->root);
    }
    if (!check_cpus(kernel, error) || !check_release(kernel, error)) {
        return false;
    }
    kernel->vmemmap =
        get_section_vmemmap(kernel, view->note_address >> GUESTMEM_PAGE_BITS);
    if (!guestmem_is_kernel_address(kernel->vmemmap)) {
        return halite_fail_unsupported(
            error, "the guest's mem_section at 0x%" PRIx64 " is unreadable",
            info->mem_section);
    }
    return true;
}

uint64_t guestmem_kernel_page_to_gfn(const GuestmemKernel *kernel,
                                     uint64_t address)
{
    uint64_t offset = address - kernel->vmemmap;
    uint64_t gfn = offset / kernel->info.struct_page_size;

    return offset % kernel->info.struct_page_size || gfn >= MAX_FRAMES
               ? GUESTMEM_NO_FRAME
               : gfn;
}

bool guestmem_kernel_read_struct_page(GuestmemKernel *kernel, uint64_t gfn,
                                      GuestmemStructPage *page)
{
    const GuestmemVmcoreinfo *info = &kernel->info;
    uint64_t section = gfn >> (info->section_bits - GUESTMEM_PAGE_BITS);
    char bytes[GUESTMEM_MAX_STRUCT_PAGE_SIZE] = { 0 };

    if (section != kernel->cached_section) {
        if (get_section_vmemmap(kernel, gfn) != kernel->vmemmap) {
            return false;
        }
        kernel->cached_section = section;
    }
    if (!read_virtual(kernel, guestmem_kernel_gfn_to_page(kernel, gfn), bytes,
                      info->struct_page_size)) {
        return false;
    }
    *page = (GuestmemStructPage){
        .flags = load_le64(bytes + info->page_flags_offset),
        .mapping = load_le64(bytes + info->page_mapping_offset),
        .private = load_le64(bytes + info->page_private_offset),
        .compound_head = load_le64(bytes + info->page_compound_head_offset),
        .refcount = (uint32_t)load_le64(bytes + info->page_refcount_offset),
        .type = (uint32_t)load_le64(bytes + info->page_mapcount_offset),
    };
    return true;
}

bool guestmem_kernel_read_list_head(GuestmemKernel *kernel, uint64_t address,
                                    GuestmemListHead *links)
{
    return read_virtual_le64(kernel, address, &links->next) &&
           read_virtual_le64(kernel, address + 8, &links->prev);
}

static bool foreach_node_free_list(GuestmemKernel *kernel,
                                   uint64_t node_address,
                                   GuestmemFreeListFn *fn, void *opaque,
                                   GError **error)
{
    const GuestmemVmcoreinfo *info = &kernel->info;
    uint32_t zone_count;

    if (!read_virtual(kernel, node_address + info->node_nr_zones_offset,
                      &zone_count, sizeof(zone_count))) {
        return halite_fail_unsupported(
            error, "the guest's zones are unreadable in the node at 0x%" PRIx64,
            node_address);
    }
    zone_count = GUINT32_FROM_LE(zone_count);
    if (zone_count > MAX_ZONES) {
        return halite_fail_unsupported(error,
                                       "the guest's node at 0x%" PRIx64
                                       " has %" PRIu32
                                       " zones, expected at most %u",
                                       node_address, zone_count, MAX_ZONES);
    }
    for (unsigned zone = 0; zone < zone_count; zone++) {
        uint64_t lists_address =
            node_address + info->node_zones_offset + zone * info->zone_size +
            info->zone_free_area_offset + info->free_list_offset;

        for (unsigned order = 0; order < info->order_count; order++) {
            for (unsigned type = 0; type < info->migrate_type_count; type++) {
                if (!fn(opaque, lists_address + type * LIST_HEAD_SIZE, order,
                        error)) {
                    return false;
                }
            }
            lists_address += info->free_area_size;
        }
    }
    return true;
}

bool guestmem_kernel_foreach_free_list(GuestmemKernel *kernel,
                                       GuestmemFreeListFn *fn, void *opaque,
                                       GError **error)
{
    const GuestmemVmcoreinfo *info = &kernel->info;

    if (!info->node_count) {
        return foreach_node_free_list(kernel, info->contig_page_data, fn,
                                      opaque, error);
    }
    for (uint64_t i = 0; i < info->node_count; i++) {
        uint64_t node_address;

        if (!read_virtual_le64(kernel, info->node_data + i * 8,
                               &node_address)) {
            return halite_fail_unsupported(
                error,
                "entry %" PRIu64 " of the guest's node_data at 0x%" PRIx64
                " is unreadable",
                i, info->node_data);
        }
        if (node_address &&
            !foreach_node_free_list(kernel, node_address, fn, opaque, error)) {
            return false;
        }
    }
    return true;
}
