/*
 * The RAM map of a save or a restore, and whether it supports userfault
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "guestmem/qemu/guest.h"
#include "guestmem/qemu/ram-blocks.h"
#include "halite/qemu/hooks.h"
#include "halite/qemu/ram.h"
#include "hw/core/boards.h"
#include "hw/core/cpu.h"
#include "migration/ram.h"
#include "qemu/accel.h"
#include "qemu/error-report.h"
#include "qemu/userfaultfd.h"
#include "system/kvm.h"
#include "system/qtest.h"
#include "system/system.h"
#include "system/tcg.h"

/* The first recipient of RAM's file descriptors, or NULL.  Under the BQL. */
static const char *export_recipient;

void halite_ram_record_export(const char *recipient)
{
    export_recipient = export_recipient ?: recipient;
}

/*
 * Stopping the guest would deadlock on the vCPU that is blocked in a page
 * fault, and so might exit handlers.  To the guest's disks this is a power
 * failure.
 */
void halite_exit_on_ram_loss(const GError *error)
{
    error_report("halite: guest RAM cannot be restored: %s", error->message);
    _exit(EXIT_FAILURE);
}

/* Return why @region does not support userfault, or NULL if it does. */
static const char *get_region_blocker(const GuestmemRegion *region)
{
    RAMBlock *block = guestmem_region_get_block(region);

    if (block->page_size != GUESTMEM_PAGE_SIZE) {
        return "is on hugetlbfs";
    }
    if (region->host.fd < 0) {
        return region->host.shared ? "is shared anonymous memory" : NULL;
    }
    if (qemu_ram_is_named_file(block) ||
        !guestmem_host_is_shmem(&region->host)) {
        return "is backed by a file";
    }
    return region->host.shared ? NULL : "is a private mapping of a memfd";
}

static bool check_block_is_writable(const RAMBlock *block, Error **errp)
{
    if (block->flags & RAM_READONLY) {
        error_setg(errp,
                   "RAM block '%s' is mapped read-only, so an image of "
                   "it cannot be restored",
                   block->idstr);
        return false;
    }
    return true;
}

/*
 * In a region that supports userfault, the host reports unplugged pages as
 * untouched, and does so as of the checkpoint.  Elsewhere, ask virtio-mem.
 */
static void set_unplugged_callback(GuestmemRegion *region)
{
    if (memory_region_has_ram_discard_manager(region->owner) &&
        get_region_blocker(region)) {
        region->clear_unplugged = guestmem_region_clear_unplugged;
    }
}

void halite_ram_release(GuestmemRamMap *ram_map)
{
    guestmem_ram_map_release_blocks(ram_map);
}

GuestmemRamMap *halite_ram_describe(Error **errp)
{
    g_autoptr(GuestmemRamMap) ram_map = guestmem_ram_map_new(
        MACHINE_GET_CLASS(current_machine)->name, time(NULL));
    bool ok = guestmem_ram_map_add_all_blocks(ram_map, false, errp);

    GUESTMEM_FOREACH_REGION(region, ram_map) {
        ok = ok &&
             check_block_is_writable(guestmem_region_get_block(region), errp);
        set_unplugged_callback(region);
    }
    if (!ok) {
        guestmem_ram_map_release_blocks(ram_map);
        return NULL;
    }
    return g_steal_pointer(&ram_map);
}

bool halite_ram_bind(GuestmemRamMap *ram_map, Error **errp)
{
    RAMBlock *block;

    RCU_READ_LOCK_GUARD();
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        block = qemu_ram_block_by_name(region->name);
        if (!block || !qemu_ram_is_migratable(block)) {
            error_setg(errp,
                       "the image is for another machine: it has RAM "
                       "block '%s', and this machine does not",
                       region->name);
            return false;
        }
        if (block->used_length != region->host.size) {
            memory_region_ram_resize(block->mr, region->host.size, NULL);
        }
        if (block->used_length != region->host.size) {
            error_setg(
                errp,
                "the image is for another machine size: RAM block "
                "'%s' has %" PRIu64 " bytes in the image and %" PRIu64 " here",
                region->name, region->host.size, (uint64_t)block->used_length);
            return false;
        }
        if (!check_block_is_writable(block, errp)) {
            return false;
        }
        guestmem_region_attach_block(region, block);
        set_unplugged_callback(region);
    }
    RAMBLOCK_FOREACH_MIGRATABLE(block) {
        if (guestmem_block_is_main_ram(block) &&
            !guestmem_ram_map_find_by_name(ram_map, block->idstr)) {
            error_setg(errp,
                       "the image is for another machine size: it lacks "
                       "this machine's RAM block '%s'",
                       block->idstr);
            return false;
        }
    }
    return true;
}

void halite_guest_capture(GuestmemGuest *guest, const GuestmemRamMap *ram_map)
{
    guestmem_guest_capture(guest, ram_map);
}

char *halite_ram_get_userfault_blocker(const GuestmemRamMap *ram_map,
                                       HaliteUserfaultScope scope)
{
    if (ram_block_discard_is_disabled()) {
        return g_strdup("a device such as VFIO has pinned guest RAM");
    }
    /* MSHV pins RAM.  With other accelerators, faults are untested. */
    if (!kvm_enabled() && !tcg_enabled() && !qtest_enabled()) {
        return g_strdup_printf("the accelerator is %s, not KVM or TCG",
                               current_accel_name());
    }
    if (should_mlock(mlock_state)) {
        return g_strdup("guest RAM is locked (mem-lock)");
    }
    if (export_recipient) {
        return g_strdup_printf("guest RAM is shared with %s", export_recipient);
    }
    GUESTMEM_FOREACH_REGION(region, ram_map) {
        const char *blocker =
            region->is_main_ram || scope == HALITE_USERFAULT_ALL
                ? get_region_blocker(region)
                : NULL;

        if (blocker) {
            return g_strdup_printf("RAM block '%s' %s", region->name, blocker);
        }
    }
    return NULL;
}

int halite_ram_open_userfaultfd(char **blocker)
{
    int uffd = uffd_open(O_CLOEXEC | O_NONBLOCK);

    if (uffd < 0) {
        *blocker = g_strdup_printf("userfaultfd is not available: %s",
                                   strerror(errno));
    }
    return uffd;
}

GArray *halite_get_vcpu_tids(void)
{
    GArray *vcpu_tids = g_array_new(false, false, sizeof(int));
    CPUState *cs;

    CPU_FOREACH(cs) {
        g_array_append_val(vcpu_tids, cs->thread_id);
    }
    return vcpu_tids;
}
