/*
 * A mock Linux guest: page tables, struct pages, free lists and vmcoreinfo
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include <inttypes.h>

static constexpr uint64_t INIT_TOP_PGT_ADDRESS = IMAGE_BASE + 0x10000;
static constexpr uint64_t INIT_UTS_NS_ADDRESS = IMAGE_BASE + 0x20000;
static constexpr uint64_t NODE_DATA_ADDRESS = IMAGE_BASE + 0x21000;
static constexpr uint64_t NODE_ADDRESS = IMAGE_BASE + 0x22000;
static constexpr unsigned ZONE_SIZE = 1536;
static constexpr unsigned FREE_AREA_SIZE = 88;
static constexpr unsigned MIGRATE_TYPES = 5;
static constexpr uint64_t SECTION_FRAMES = 0x8000;
static constexpr unsigned PG_SLAB = 9;

const GuestConfig guest_configs[] = {
    { .level_count = 4, .numa = true },
    { .level_count = 4, .pti = true, .linux_6_12 = true },
    { .level_count = 5, .pti = true, .numa = true },
    { .level_count = 5,
      .linux_6_12 = true,
      .numa = true,
      .sme_mask = 1ULL << 47 },
};

static const void *get_view_page(void *opaque, uint64_t gfn)
{
    static const uint64_t zeros[FRAME_SIZE / 8];
    Guest *guest = opaque;

    guest->read_count++;
    for (size_t i = 0; i < G_N_ELEMENTS(guest->ram); i++) {
        if (gfn - guest->ram[i].gfn < guest->ram[i].frame_count) {
            const void *page =
                g_hash_table_lookup(guest->pages, GSIZE_TO_POINTER(gfn));

            return page ? page : zeros;
        }
    }
    return nullptr;
}

static uint64_t virtual_to_physical(uint64_t address)
{
    if (address >= IMAGE_BASE) {
        return address - IMAGE_BASE + IMAGE_GFN * FRAME_SIZE;
    }
    if (address >= get_struct_page_address(HIGH_GFN)) {
        return address - get_struct_page_address(HIGH_GFN) +
               (MEMMAP_GFN + 2048) * FRAME_SIZE;
    }
    if (address >= VMEMMAP_BASE) {
        return address - VMEMMAP_BASE + MEMMAP_GFN * FRAME_SIZE;
    }
    return address - DIRECT_MAP_BASE;
}

/* Each frame is a separate allocation, so ASan detects a read past its end. */
static char *get_host_address(Guest *guest, uint64_t address)
{
    void *key = GSIZE_TO_POINTER(address / FRAME_SIZE);
    char *page = g_hash_table_lookup(guest->pages, key);

    if (!page) {
        page = g_malloc0(FRAME_SIZE);
        g_hash_table_insert(guest->pages, key, page);
    }
    return page + address % FRAME_SIZE;
}

uint64_t guest_read_word(Guest *guest, uint64_t address)
{
    uint64_t value;

    memcpy(&value, get_host_address(guest, virtual_to_physical(address)),
           sizeof(value));
    return GUINT64_FROM_LE(value);
}

void guest_write(Guest *guest, uint64_t address, uint64_t value, size_t size)
{
    uint64_t word = virtual_to_physical(address) & ~7ULL;

    value = GUINT64_TO_LE(value);
    memcpy(get_host_address(guest, virtual_to_physical(address)), &value, size);
    g_array_append_val(guest->written_addresses, word);
}

static void write_string(Guest *guest, uint64_t address, const char *string)
{
    for (; *string; string++) {
        guest_write(guest, address++, *string, 1);
    }
}

uint64_t guest_alloc_frame(Guest *guest)
{
    guest_write(guest,
                get_struct_page_address(guest->next_gfn) + PAGE_REFCOUNT_OFFSET,
                1, 4);
    return guest->next_gfn++;
}

void guest_set_page_cache(Guest *guest, uint64_t gfn)
{
    guest_write(guest, get_struct_page_address(gfn) + PAGE_MAPPING_OFFSET,
                DIRECT_MAP_BASE + 64, 8);
    guest_write(guest, get_struct_page_address(gfn) + PAGE_TYPE_OFFSET,
                UINT32_MAX, 4);
    guest_write(guest, get_struct_page_address(gfn) + PAGE_REFCOUNT_OFFSET, 1,
                4);
}

void guest_set_slab(Guest *guest, uint64_t gfn)
{
    /* struct slab reuses the word that stores page.mapping. */
    guest_set_page_cache(guest, gfn);
    if (guest->config.linux_6_12) {
        guest_write(guest, get_struct_page_address(gfn) + PAGE_TYPE_OFFSET,
                    0xf5000000, 4);
    } else {
        guest_write(guest, get_struct_page_address(gfn), 1 << PG_SLAB, 8);
    }
}

void guest_map_page(Guest *guest, uint64_t root, uint64_t address, uint64_t gfn,
                    int level, uint64_t flags)
{
    uint64_t table_gfn = root, sme_mask = guest->config.sme_mask;

    for (int i = guest->config.level_count - 1;; i--) {
        uint64_t entry_address =
            get_frame_address(table_gfn) + (address >> (12 + 9 * i)) % 512 * 8;

        if (i == level) {
            /* A huge entry's bit 12 is PAT, not part of the address. */
            guest_write(
                guest, entry_address,
                gfn * FRAME_SIZE | sme_mask | flags | (level ? 0x1080 : 0), 8);
            return;
        }
        if (!guest_read_word(guest, entry_address)) {
            guest_write(guest, entry_address,
                        guest_alloc_frame(guest) * FRAME_SIZE | sme_mask |
                            PTE_PRESENT | PTE_ACCESSED,
                        8);
        }
        table_gfn =
            (guest_read_word(guest, entry_address) & ~sme_mask) / FRAME_SIZE;
    }
}

static void copy_entries(Guest *guest, uint64_t destination_gfn,
                         uint64_t source_gfn, int first_index)
{
    for (int i = first_index; i < first_index + 256; i++) {
        uint64_t entry =
            guest_read_word(guest, get_frame_address(source_gfn) + i * 8);

        if (entry) {
            guest_write(guest, get_frame_address(destination_gfn) + i * 8,
                        entry, 8);
        }
    }
}

uint64_t guest_new_process(Guest *guest)
{
    uint64_t root;

    /* Without PTI a root may be an odd frame. */
    guest->next_gfn += guest->next_gfn % 2 == guest->config.pti;
    root = guest_alloc_frame(guest);
    guest->next_gfn += guest->config.pti;
    copy_entries(guest, root, guest->root, 256);
    return root;
}

void guest_enter_user_mode(Guest *guest, int cpu, uint64_t root)
{
    if (guest->config.pti) {
        copy_entries(guest, root + 1, root, 0);
        guest_map_page(guest, ++root, IMAGE_BASE, IMAGE_GFN, 0,
                       PTE_PRESENT | PTE_ACCESSED);
    }
    guest->cpus[cpu].cr3 =
        root * FRAME_SIZE | guest->config.sme_mask | 0x801; /* PCID */
}

/* Zone 0 was never populated, so its list heads are zero.  Use zone 1. */
static uint64_t get_list_head_address(unsigned order, unsigned type)
{
    return NODE_ADDRESS + ZONE_SIZE + 256 + order * FREE_AREA_SIZE + type * 16;
}

uint64_t guest_get_free_list_address(unsigned order)
{
    return get_list_head_address(order, order % MIGRATE_TYPES);
}

void guest_mark_buddy(Guest *guest, uint64_t gfn, unsigned order)
{
    guest_write(guest, get_struct_page_address(gfn) + PAGE_PRIVATE_OFFSET,
                order, 8);
    guest_write(guest, get_struct_page_address(gfn) + PAGE_TYPE_OFFSET,
                guest->config.linux_6_12 ? 0xf0000000 : 0xffffff7f, 4);
    guest_write(guest, get_struct_page_address(gfn) + PAGE_REFCOUNT_OFFSET, 0,
                4);
}

void guest_link_block(Guest *guest, uint64_t gfn, unsigned order)
{
    uint64_t head = guest_get_free_list_address(order),
             last = guest_read_word(guest, head + 8);
    uint64_t entry = get_struct_page_address(gfn) + PAGE_LRU_OFFSET;

    guest_write(guest, entry, head, 8);
    guest_write(guest, entry + 8, last, 8);
    guest_write(guest, last, entry, 8);
    guest_write(guest, head + 8, entry, 8);
}

void guest_add_free_block(Guest *guest, uint64_t gfn, unsigned order)
{
    guest_mark_buddy(guest, gfn, order);
    guest_link_block(guest, gfn, order);
}

static void publish_note(Guest *guest)
{
    uint64_t note = DIRECT_MAP_BASE + guest->view.note_address;

    guest_write(guest, note, 11, 4);
    guest_write(guest, note + 4, guest->note->len, 4);
    write_string(guest, note + 12, "VMCOREINFO");
    write_string(guest, note + 24, guest->note->str);
}

void guest_replace_note_text(Guest *guest, const char *old_text,
                             const char *new_text)
{
    assert_int_equal(g_string_replace(guest->note, old_text, new_text, 1), 1);
    publish_note(guest);
}

static void write_note(Guest *guest, uint64_t section_roots_address)
{
    const GuestConfig *config = &guest->config;

    guest->note = g_string_new(
        "OSRELEASE=6.0-test\nSYMBOL(init_uts_ns)=ffffffff81020000\n"
        "OFFSET(uts_namespace.name)=0\nSYMBOL(init_top_pgt)=ffffffff81010000\n"
        "NUMBER(phys_base)=-14680064\nLENGTH(mem_section)=1\n"
        "SIZE(mem_section)=16\nOFFSET(mem_section.section_mem_map)=0\n"
        "NUMBER(SECTION_SIZE_BITS)=27\nSIZE(page)=64\nOFFSET(page.flags)=0\n"
        "OFFSET(page._refcount)=52\nOFFSET(page.mapping)=24\n"
        "OFFSET(page.lru)=8\nOFFSET(page._mapcount)=48\n"
        "OFFSET(page.private)=40\nOFFSET(page.compound_head)=8\n"
        "OFFSET(pglist_data.node_zones)=0\nOFFSET(pglist_data.nr_zones)=8000\n"
        "SIZE(zone)=1536\nOFFSET(zone.free_area)=256\nSIZE(free_area)=88\n"
        "LENGTH(zone.free_area)=11\nOFFSET(free_area.free_list)=0\n"
        "LENGTH(free_area.free_list)=5\nNUMBER(PG_swapbacked)=19\n");
    g_string_append_printf(
        guest->note,
        "SYMBOL(mem_section)=%" PRIx64 "\nNUMBER(pgtable_l5_enabled)=%d\n"
        "NUMBER(sme_mask)=%" PRIu64 "\n%s%s",
        section_roots_address, config->level_count == 5, config->sme_mask,
        config->numa
            ? "SYMBOL(node_data)=ffffffff81021000\nLENGTH(node_data)=4\n"
            : "SYMBOL(contig_page_data)=ffffffff81022000\n",
        config->linux_6_12
            ? "NUMBER(PAGE_BUDDY_MAPCOUNT_VALUE)=-268435456\n"
              "NUMBER(PAGE_SLAB_MAPCOUNT_VALUE)=-184549376\n"
              "NUMBER(PG_lru)=5\nNUMBER(PG_head_mask)=64\n"
            : "NUMBER(PG_lru)=4\nNUMBER(PG_head_mask)=65536\n"
              "NUMBER(PAGE_BUDDY_MAPCOUNT_VALUE)=-129\nNUMBER(PG_slab)=9\n");

    /* The note crosses a frame boundary. */
    guest->view.note_address =
        guest_alloc_frame(guest) * FRAME_SIZE + FRAME_SIZE - 200;
    guest_alloc_frame(guest);
    guest->view.note_size = 4132;
    publish_note(guest);
}

static void build_memory_map(Guest *guest, uint64_t end_gfn)
{
    for (uint64_t gfn = 0; gfn < end_gfn; gfn += SECTION_FRAMES) {
        uint64_t address = get_struct_page_address(gfn);

        if (gfn >= HIGH_GFN ||
            gfn < guest->ram[1].gfn + guest->ram[1].frame_count) {
            guest_map_page(guest, guest->root, address,
                           virtual_to_physical(address) / FRAME_SIZE, 1,
                           PTE_PRESENT | PTE_ACCESSED);
            guest_write(guest,
                        guest->sections_address + gfn / SECTION_FRAMES * 16,
                        VMEMMAP_BASE | 0xf, 8);
        }
    }
    for (uint64_t gfn = 0; gfn < end_gfn; gfn += 1 << 18) {
        guest_map_page(guest, guest->root, get_frame_address(gfn), gfn, 2,
                       PTE_PRESENT | PTE_ACCESSED);
    }
}

static void build_node(Guest *guest)
{
    guest_write(guest, NODE_DATA_ADDRESS + 2 * 8, NODE_ADDRESS, 8);
    guest_write(guest, NODE_ADDRESS + 8000, 2, 4);
    for (unsigned order = 0; order < ORDER_COUNT; order++) {
        for (unsigned type = 0; type < MIGRATE_TYPES; type++) {
            uint64_t head = get_list_head_address(order, type);

            guest_write(guest, head, head, 8);
            guest_write(guest, head + 8, head, 8);
        }
    }
}

Guest *guest_new(const GuestConfig *config, uint64_t high_frame_count)
{
    Guest *guest = g_new(Guest, 1);
    uint64_t memmap_frame_count =
        2048 + (high_frame_count + SECTION_FRAMES - 1) / SECTION_FRAMES * 512;
    uint64_t section_roots_address;

    *guest = (Guest){
        .config = *config,
        .view = { get_view_page, guest, guest->ram, 3, guest->cpus, 2 },
        .ram = { { 0, 0xa0 },
                 { 0x100, MEMMAP_GFN + memmap_frame_count - 0x100 },
                 { HIGH_GFN, high_frame_count } },
        .pages = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free),
        .written_addresses = g_array_new(false, false, sizeof(uint64_t)),
        .next_gfn = IMAGE_GFN + HUGE_FRAMES,
        .root = virtual_to_physical(INIT_TOP_PGT_ADDRESS) / FRAME_SIZE,
    };
    section_roots_address = get_frame_address(guest_alloc_frame(guest));
    guest->sections_address = get_frame_address(guest_alloc_frame(guest));
    guest_write(guest, section_roots_address, guest->sections_address, 8);
    build_memory_map(guest, HIGH_GFN + high_frame_count);
    guest_map_page(guest, guest->root, IMAGE_BASE, IMAGE_GFN, 1,
                   PTE_PRESENT | PTE_ACCESSED);
    guest_map_page(guest, guest->root, VMALLOC_BASE, guest_alloc_frame(guest),
                   0, PTE_PRESENT | PTE_ACCESSED);
    if (config->level_count == 5) {
        /* The addresses above all lie under the root's last entry. */
        guest_map_page(guest, guest->root, 0xff11000000000000,
                       guest_alloc_frame(guest), 0, PTE_PRESENT | PTE_ACCESSED);
    }
    write_string(guest, INIT_UTS_NS_ADDRESS + 130, "6.0-test");
    build_node(guest);
    write_note(guest, section_roots_address);

    guest->cpus[0] = guest->cpus[1] = (GuestmemCpu){
        .cr0 = 0x80050033,
        .cr3 = guest->root * FRAME_SIZE | config->sme_mask,
        .cr4 = config->level_count == 5 ? 0x1020 : 0x20,
        .efer = 0xd01,
        .rip = IMAGE_BASE + FRAME_SIZE,
        .lstar = IMAGE_BASE,
    };
    return guest;
}

void guest_free(Guest *guest)
{
    g_hash_table_unref(guest->pages);
    g_array_unref(guest->written_addresses);
    g_string_free(guest->note, true);
    g_free(guest);
}

static char *choose_written_word(Guest *guest, GRand *rand)
{
    return get_host_address(
        guest, g_array_index(
                   guest->written_addresses, uint64_t,
                   g_rand_int_range(rand, 0, guest->written_addresses->len)));
}

void guest_corrupt_word(Guest *guest, GRand *rand)
{
    char *word = choose_written_word(guest, rand);

    switch (g_rand_int_range(rand, 0, 3)) {
    case 0:
        word[g_rand_int(rand) % 8] ^= 1 << g_rand_int(rand) % 8;
        break;
    case 1:
        memmove(word, choose_written_word(guest, rand), 8);
        break;
    default:
        memset(word, g_rand_boolean(rand) ? 0xff : 0, 8);
    }
}
