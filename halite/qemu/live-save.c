/*
 * Start and stop the CoW snapshot of a running guest's RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "common/qemu/migration.h"
#include "exec/tb-flush.h"
#include "guestmem/ksm.h"
#include "halite/qemu/live-save.h"
#include "halite/qemu/ram.h"
#include "halite/qemu/report.h"
#include "halite/qemu/trace.h"
#include "hw/core/cpu.h"
#include "image/page-order.h"
#include "qapi/error.h"
#include "qemu/main-loop.h"
#include "system/kvm.h"
#include "system/memory.h"
#include "system/runstate.h"
#include "system/tcg.h"

/* These change with the BQL held.  Other threads use @live_save under @lock. */
static GuestmemRamMap *ram_map;
static HaliteLiveSave *live_save;
static GMutex lock;
static bool keeps_checkpoint;

static void set_live_save(HaliteLiveSave *value)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    live_save = value;
}

void halite_cow_discard_range(void *host, size_t length)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    if (live_save) {
        halite_live_save_discard_range(live_save, host, length);
    }
}

void halite_cow_abort(const char *reason)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    if (live_save) {
        halite_live_save_abort(live_save, reason);
    }
}

bool halite_cow_is_active(void)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    return live_save;
}

bool halite_cow_check(GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    return !live_save || !keeps_checkpoint ||
           halite_live_save_check(live_save, error);
}

/* KVM pins a nested guest's pages, and would keep using the moved ones. */
static bool is_nested_guest_running(void)
{
    GuestmemGuest guest;
    bool nested = false;

    if (!kvm_enabled()) {
        return false;
    }
    halite_guest_capture(&guest, ram_map);
    for (unsigned i = 0; i < guest.cpus->len; i++) {
        nested |= g_array_index(guest.cpus, GuestmemCpu, i).nested;
    }
    guestmem_guest_clear(&guest);
    return nested;
}

/*
 * Stopping the guest has drained all I/O, which releases the other pins.  Takes
 * ownership of @uffd.  Return NULL, or a new string that says why this failed.
 */
static char *start_snapshot_stopped(GuestmemRamMap *checkpoint,
                                    HaliteLiveSaveOptions options, int uffd)
{
    g_autoptr(GArray) vcpu_tids = halite_get_vcpu_tids();
    g_autoptr(GError) cause = NULL;

    if (is_nested_guest_running()) {
        close(uffd);
        return g_strdup("a vCPU is running a nested guest");
    }
    options.vcpu_tids = vcpu_tids;
    keeps_checkpoint = checkpoint;
    set_live_save(
        halite_live_save_new(ram_map, checkpoint, uffd, &options, &cause));
    if (live_save && options.trace_ms && tcg_enabled()) {
        /* Translated code runs without accessing its source page. */
        queue_tb_flush(first_cpu);
    }
    return live_save ? NULL : g_strdup(cause->message);
}

/*
 * Remapping would unmerge KSM's pages.  Return NULL, or a new string that says
 * why no method can be used.
 */
static char *choose_method(bool has_checkpoint, HaliteCowSnapshotMethod *method)
{
    if (!guestmem_ksm_has_merged_pages()) {
        *method = HALITE_COW_SNAPSHOT_REMAP;
        return NULL;
    }
    *method = HALITE_COW_SNAPSHOT_PROTECT;
    if (!has_checkpoint) {
        return g_strdup("KSM has merged guest RAM");
    }
    if (!guestmem_can_read_pagemap()) {
        return g_strdup("KSM may have merged guest RAM, and /proc/self/pagemap "
                        "is not readable");
    }
    return guestmem_ksm_is_running()
               ? g_strdup("KSM has merged guest RAM, and ksmd is running")
               : NULL;
}

/* Return NULL, or a new string that says why there can be no snapshot. */
static char *start_snapshot(GuestmemRamMap *checkpoint,
                            HaliteLiveSaveOptions options)
{
    char *blocker =
        halite_ram_get_userfault_blocker(ram_map, HALITE_USERFAULT_ALL)
            ?: choose_method(checkpoint, &options.method);
    bool was_running = runstate_is_running();
    int uffd;

    if (blocker || (uffd = halite_ram_open_userfaultfd(&blocker)) < 0) {
        return blocker;
    }
    if (was_running) {
        /* If a flush fails here, it fails the final stop too. */
        trace_halite_save_snapshot_pause();
        vm_stop(RUN_STATE_FINISH_MIGRATE);
    }
    blocker = start_snapshot_stopped(checkpoint, options, uffd);
    if (was_running) {
        vm_start();
        trace_halite_save_snapshot_resume();
    }
    return blocker;
}

static void release_ram(void)
{
    halite_ram_release(ram_map);
    g_clear_pointer(&ram_map, guestmem_ram_map_free);
}

HaliteLiveSave *halite_cow_start(GuestmemRamMap *checkpoint, unsigned trace_ms,
                                 uint64_t buffer_size)
{
    HaliteLiveSaveOptions options = {
        .trace_ms = trace_ms,
        .buffer_size = buffer_size,
        .progress = &halite_report.progress,
        .fatal_error_cb = halite_exit_on_ram_loss,
    };
    Error *err = NULL;

    ram_map = halite_ram_describe(&err);
    halite_report.untraced_reason = ram_map
                                        ? start_snapshot(checkpoint, options)
                                        : halite_take_error_message(err);
    if (halite_report.untraced_reason) {
        trace_halite_save_snapshot_fallback(halite_report.untraced_reason);
    }
    if (ram_map && !live_save) {
        release_ram();
    }
    return live_save;
}

bool halite_cow_capture_late_pages(HaliteMachineState *machine,
                                   const uint64_t *written, GError **error)
{
    return halite_machine_state_capture_late_pages(machine, ram_map, written,
                                                   error);
}

static void free_live_save(void)
{
    HaliteLiveSave *old_live_save = live_save;

    set_live_save(NULL);
    halite_live_save_free(old_live_save);
    release_ram();
}

bool halite_cow_stop(GError **error)
{
    bool was_protected;

    if (!live_save) {
        return true;
    }
    /* The image's last writes may be in progress, and must not fail now. */
    g_mutex_lock(&lock);
    keeps_checkpoint = false;
    g_mutex_unlock(&lock);
    bql_unlock();
    was_protected = halite_live_save_end_blocking(live_save, false);
    bql_lock();
    free_live_save();
    return was_protected ||
           halite_fail(error, HALITE_ERROR_SYSTEM,
                       "pages of guest RAM lost their write protection during "
                       "the save: ksmd has started, or RAM was discarded");
}

void halite_cow_stop_paused(GArray *order, const GuestmemRamMap *order_map)
{
    g_autoptr(GArray) traced_order = NULL;

    if (!live_save) {
        return;
    }
    traced_order = halite_live_save_take_trace(live_save);
    halite_order_add_translated(order, order_map, traced_order, ram_map);
    /* There is no checkpoint that could have been modified. */
    (void)halite_live_save_end_blocking(live_save, !is_nested_guest_running());
    free_live_save();
}
