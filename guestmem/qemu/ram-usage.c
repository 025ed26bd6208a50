/*
 * The size and residency of guest RAM, for the memory budget
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "guestmem/qemu/ram-blocks.h"
#include "guestmem/qemu/ram-usage.h"
#include "qemu/module.h"
#include "system/ramlist.h"
#include "system/system.h"
#include "util/budget.h"
#include "util/headroom.h"

typedef struct UsageQuery {
    bool with_residency;
    GuestmemRamUsage usage;
} UsageQuery;

static int add_plugged_section(const MemoryRegionSection *section, void *opaque)
{
    UsageQuery *query = opaque;
    uint64_t size = int128_get64(section->size);

    query->usage.plugged_size += size;
    if (query->with_residency) {
        query->usage.resident_size += guestmem_get_resident_size(
            section->mr->ram_block->host + section->offset_within_region, size);
    }
    return 0;
}

static void add_block(UsageQuery *query, const RAMBlock *block)
{
    RamDiscardManager *manager =
        memory_region_get_ram_discard_manager(block->mr);
    MemoryRegionSection section = {
        .mr = block->mr,
        .size = int128_make64(block->used_length),
    };

    if (block->page_size != qemu_real_host_page_size()) {
        query->usage.hugetlb_size += block->used_length;
        return;
    }
    query->usage.max_size += block->used_length;
    if (manager) {
        ram_discard_manager_replay_populated(manager, &section,
                                             add_plugged_section, query);
    } else {
        add_plugged_section(&section, query);
    }
}

/* mincore() also counts mappings of the zero page, which a write replaces. */
static GuestmemRamUsage finish_query(UsageQuery *query)
{
    if (query->with_residency) {
        query->usage.resident_size =
            MIN(query->usage.resident_size, halite_get_process_rss());
    }
    return query->usage;
}

GuestmemRamUsage guestmem_ram_map_get_usage(const GuestmemRamMap *ram_map)
{
    UsageQuery query = { .with_residency = true };

    /* The mutex keeps virtio-mem from removing its discard source. */
    qemu_mutex_lock_ramlist();
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        add_block(&query, guestmem_region_get_block(region));
    }
    qemu_mutex_unlock_ramlist();
    return finish_query(&query);
}

/* Takes the RAM list's mutex, since the caller may not be an RCU reader. */
static GuestmemRamUsage get_machine_usage(bool with_residency)
{
    UsageQuery query = { .with_residency = with_residency };
    RAMBlock *block;

    qemu_mutex_lock_ramlist();
    INTERNAL_RAMBLOCK_FOREACH(block) {
        if (qemu_ram_is_migratable(block)) {
            add_block(&query, block);
        }
    }
    qemu_mutex_unlock_ramlist();
    return finish_query(&query);
}

static uint64_t get_ram_size(void)
{
    return get_machine_usage(false).plugged_size;
}

static uint64_t get_resident_size(void)
{
    return get_machine_usage(true).resident_size;
}

static bool is_memory_locked(void)
{
    return should_mlock(mlock_state);
}

static void register_budget_guest(void)
{
    static const HaliteBudgetGuest guest = { get_ram_size, get_resident_size,
                                             is_memory_locked };

    halite_budget_set_guest(&guest);
}

migration_init(register_budget_guest);
