/*
 * Fuzz target: mutate a guest's page tables, free lists and registers
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"

#include "guestmem/free-pages.h"
#include "guestmem/page-order.h"
#include "tests/unit/guestmem/guest.h"

static constexpr uint64_t HIGH_FRAME_COUNT = 2048;
/* The guest has about 9,000 frames. */
static constexpr uint64_t MAX_READ_COUNT = 1000000;

typedef enum MutationType : uint8_t {
    MUTATION_SET,
    MUTATION_XOR,
    MUTATION_COPY,
    MUTATION_XOR_REGISTER,
    MUTATION_TYPE_COUNT
} MutationType;

typedef struct __attribute__((packed)) Mutation {
    uint8_t type;
    uint16_t word_index; /* index in the guest's written_addresses */
    uint64_t value;
} Mutation;

void fuzz_generate_seeds(void)
{
    for (size_t config_index = 0; config_index < G_N_ELEMENTS(guest_configs);
         config_index++) {
        uint8_t seed[1 + sizeof(Mutation)] = { config_index, MUTATION_XOR };

        fuzz_add_seed(seed, sizeof(seed));
    }
}

static Guest *create_busy_guest(const GuestConfig *config)
{
    Guest *guest = guest_new(config, HIGH_FRAME_COUNT);
    uint64_t root = guest_new_process(guest);

    for (unsigned i = 0; i < 4; i++) {
        guest_add_free_block(guest, HIGH_GFN + 64 * i, i);
        guest_map_page(guest, root, 0x400000 + i * FRAME_SIZE,
                       HIGH_GFN + 1024 + i, 0,
                       PTE_PRESENT | PTE_ACCESSED * (i % 2));
        guest_set_page_cache(guest, HIGH_GFN + 1100 + i);
    }
    guest_enter_user_mode(guest, 1, root);
    return guest;
}

static uint64_t get_word_address(const Guest *guest, uint64_t word_index)
{
    return DIRECT_MAP_BASE +
           (g_array_index(guest->written_addresses, uint64_t,
                          word_index % guest->written_addresses->len) &
            ~7ULL);
}

static void apply_mutation(Guest *guest, const Mutation *mutation)
{
    uint64_t address = get_word_address(guest, mutation->word_index);
    uint64_t value = mutation->value;
    GuestmemCpu *cpu = &guest->cpus[mutation->word_index % 2];
    uint64_t *registers[] = { &cpu->cr0,      &cpu->cr3,      &cpu->cr4,
                              &cpu->efer,     &cpu->rip,      &cpu->rsp,
                              &cpu->gdt_base, &cpu->idt_base, &cpu->tss_base,
                              &cpu->gs_base,  &cpu->lstar };

    switch (mutation->type % MUTATION_TYPE_COUNT) {
    case MUTATION_XOR_REGISTER:
        *registers[mutation->word_index / 2 % G_N_ELEMENTS(registers)] ^= value;
        return;
    case MUTATION_XOR:
        value ^= guest_read_word(guest, address);
        break;
    case MUTATION_COPY:
        value = guest_read_word(guest, get_word_address(guest, value));
        break;
    default:
        break;
    }
    guest_write(guest, address, value, sizeof(value));
}

/* A save converts each of these frames to a page index without validation. */
static void check_frame(void *opaque, GuestmemTier tier, uint64_t gfn)
{
    const Guest *guest = opaque;
    bool is_ram = false;

    for (size_t i = 0; i < guest->view.ram_run_count; i++) {
        is_ram |= gfn - guest->ram[i].gfn < guest->ram[i].frame_count;
    }
    g_assert(is_ram && tier <= GUESTMEM_TIER_MAPPED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Guest) guest = create_busy_guest(
        &guest_configs[size ? data[0] % G_N_ELEMENTS(guest_configs) : 0]);
    g_autoptr(GArray) runs = nullptr;

    for (size_t offset = 1; offset + sizeof(Mutation) <= size;
         offset += sizeof(Mutation)) {
        apply_mutation(guest, (const Mutation *)(data + offset));
    }
    runs = guestmem_find_free_pages(&guest->view, nullptr);
    for (unsigned i = 0; runs && i < runs->len; i++) {
        const GuestmemRun *run = &g_array_index(runs, GuestmemRun, i);

        for (uint64_t j = 0; j < run->frame_count; j++) {
            check_frame(guest, 0, run->gfn + j);
        }
    }
    guestmem_order_pages(&guest->view, runs, check_frame, guest);
    g_assert(guest->read_count < MAX_READ_COUNT);
    return 0;
}
