/*
 * Parse a Linux guest's VMCOREINFO ELF note
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_VMCOREINFO_H
#define GUESTMEM_VMCOREINFO_H

#include "guestmem/view.h"

/*
 * Addresses, sizes and offsets in the guest kernel.  Sizes and offsets are
 * range-checked; addresses are not.
 */
typedef struct GuestmemVmcoreinfo {
    char release[65];
    uint64_t init_uts_ns, uts_name_offset;

    uint64_t init_top_pgt, phys_base, pgtable_l5_enabled, sme_mask;

    uint64_t mem_section, section_root_count, section_bits;
    uint64_t section_size, section_mem_map_offset;

    uint64_t struct_page_size, page_flags_offset, page_refcount_offset;
    uint64_t page_mapcount_offset, page_mapping_offset, page_lru_offset;
    uint64_t page_private_offset, page_compound_head_offset;

    /* Values of _mapcount, sign-extended or not; 0 if the kernel has none. */
    uint64_t buddy_type, slab_type, offline_type;
    /* Bits in page.flags; 0 if the kernel has none. */
    uint64_t slab_bit, lru_bit, swapbacked_bit, head_mask;

    /* @contig_page_data replaces @node_data without CONFIG_NUMA. */
    uint64_t node_data, node_count, contig_page_data;
    uint64_t node_zones_offset, node_nr_zones_offset;
    uint64_t zone_size, zone_free_area_offset;
    uint64_t order_count, free_area_size, free_list_offset, migrate_type_count;
} GuestmemVmcoreinfo;

#define GUESTMEM_MAX_STRUCT_PAGE_SIZE 256

/* The caller must check that the note belongs to the running kernel. */
[[nodiscard]] bool guestmem_vmcoreinfo_read(const GuestmemView *view,
                                            GuestmemVmcoreinfo *info,
                                            GError **error);

#endif
