/*
 * A mock Linux guest: page tables, struct pages, free lists and vmcoreinfo
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_GUESTMEM_GUEST_H
#define TESTS_UNIT_GUESTMEM_GUEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "guestmem/view.h"

#define FRAME_SIZE 4096ULL
#define HUGE_FRAMES 512ULL

#define IMAGE_GFN 0x200ULL
#define MEMMAP_GFN 0x1000ULL /* struct pages of low, then high RAM */
#define HIGH_GFN 0x100000ULL /* start of the RAM that tests control */

#define IMAGE_BASE 0xffffffff81000000ULL
#define DIRECT_MAP_BASE 0xffff888000000000ULL
#define VMALLOC_BASE 0xffffc90000000000ULL
#define VMEMMAP_BASE 0xffffea0000000000ULL

#define PTE_PRESENT 0x01
#define PTE_ACCESSED 0x20

/* The number of buddy orders, and offsets in struct page */
#define ORDER_COUNT 11
#define PAGE_LRU_OFFSET 8
#define PAGE_MAPPING_OFFSET 24
#define PAGE_PRIVATE_OFFSET 40
#define PAGE_TYPE_OFFSET 48
#define PAGE_REFCOUNT_OFFSET 52

typedef struct GuestConfig {
    int level_count;
    bool pti;
    bool linux_6_12; /* else 6.1 */
    bool numa;
    uint64_t sme_mask;
} GuestConfig;

extern const GuestConfig guest_configs[4];

typedef struct Guest {
    GuestConfig config;
    GuestmemView view;
    GuestmemRun ram[3];
    GuestmemCpu cpus[2];
    GHashTable *pages;         /* content of the written frames, by gfn */
    GArray *written_addresses; /* physical addresses */
    uint64_t read_count;       /* calls of view.page */
    uint64_t next_gfn;         /* for guest_alloc_frame() */
    uint64_t root;             /* init_top_pgt */
    uint64_t sections_address; /* of the first struct mem_section */
    GString *note;
} Guest;

/*
 * Both CPUs are idle in the kernel.  No frame is free, and the struct pages of
 * the @high_frame_count frames at HIGH_GFN are zero.
 */
Guest *guest_new(const GuestConfig *config, uint64_t high_frame_count);
void guest_free(Guest *guest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Guest, guest_free)

/* @address is in the kernel image, the direct map or vmemmap. */
uint64_t guest_read_word(Guest *guest, uint64_t address);
void guest_write(Guest *guest, uint64_t address, uint64_t value, size_t size);

static inline uint64_t get_frame_address(uint64_t gfn)
{
    return DIRECT_MAP_BASE + gfn * FRAME_SIZE;
}

static inline uint64_t get_struct_page_address(uint64_t gfn)
{
    return VMEMMAP_BASE + gfn * 64;
}

/* Allocate a frame as kernel memory, and return its gfn. */
uint64_t guest_alloc_frame(Guest *guest);
void guest_set_page_cache(Guest *guest, uint64_t gfn);
void guest_set_slab(Guest *guest, uint64_t gfn);

void guest_map_page(Guest *guest, uint64_t root, uint64_t address, uint64_t gfn,
                    int level, uint64_t flags);
uint64_t guest_new_process(Guest *guest);
void guest_enter_user_mode(Guest *guest, int cpu, uint64_t root);

uint64_t guest_get_free_list_address(unsigned order);
void guest_mark_buddy(Guest *guest, uint64_t gfn, unsigned order);
void guest_link_block(Guest *guest, uint64_t gfn, unsigned order);
void guest_add_free_block(Guest *guest, uint64_t gfn, unsigned order);

void guest_replace_note_text(Guest *guest, const char *old_text,
                             const char *new_text);

/* Corrupt a random word among those that were written. */
void guest_corrupt_word(Guest *guest, GRand *rand);

#endif
