/*
 * A read-only view of a stopped x86 guest's physical memory and registers
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_VIEW_H
#define GUESTMEM_VIEW_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define GUESTMEM_PAGE_BITS 12
#define GUESTMEM_PAGE_SIZE ((size_t)1 << GUESTMEM_PAGE_BITS)

/* Consecutive guest frames.  A gfn is a guest physical address >> 12. */
typedef struct GuestmemRun {
    uint64_t gfn;
    uint64_t frame_count;
} GuestmemRun;

typedef struct GuestmemCpu {
    uint64_t cr0, cr3, cr4, efer;
    uint64_t rip, rsp;
    uint64_t gdt_base, idt_base, tss_base, gs_base,
        kernel_gs_base; /* base addresses */
    uint64_t lstar;
    bool nested; /* the CPU is running a nested guest */
} GuestmemCpu;

/*
 * The guest controls all memory content and registers: treat them as untrusted
 * input.  A view has no locking, nor has any object that refers to one.
 */
typedef struct GuestmemView {
    /*
     * Return the frame's content, which stays valid for the lifetime of the
     * view, or NULL if @gfn is not RAM.
     */
    const void *(*get_page)(void *opaque, uint64_t gfn);
    void *opaque;
    /* The RAM frames, in ascending order */
    const GuestmemRun *ram_runs;
    size_t ram_run_count;
    const GuestmemCpu *cpus;
    size_t cpu_count;
    /* The note's location from the vmcoreinfo device; size 0 if it has none */
    uint64_t note_address;
    uint32_t note_size;
} GuestmemView;

#endif
