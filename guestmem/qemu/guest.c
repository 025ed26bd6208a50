/*
 * Capture a guest's CPU registers and physical memory mappings
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "guestmem/qemu/guest.h"
#include "guestmem/qemu/ram-blocks.h"
#include "hw/misc/vmcoreinfo.h"
#include "system/address-spaces.h"
#include "system/cpus.h"

typedef struct Capture {
    GuestmemGuest *guest;
    const GuestmemRamMap *ram_map;
} Capture;

static bool add_mapping(Int128 start, Int128 length, const MemoryRegion *mr,
                        hwaddr offset, void *opaque)
{
    Capture *capture = opaque;
    uint64_t address = int128_getlo(start), size = int128_getlo(length);
    uint64_t padding_size = -address % GUESTMEM_PAGE_SIZE;
    const GuestmemRegion *region =
        mr->ram_block
            ? guestmem_ram_map_find_by_block(capture->ram_map, mr->ram_block)
            : NULL;

    if (region && region->is_main_ram &&
        (address - offset) % GUESTMEM_PAGE_SIZE == 0 &&
        size >= padding_size + GUESTMEM_PAGE_SIZE) {
        GuestmemMapping mapping = {
            .run = { (address + padding_size) / GUESTMEM_PAGE_SIZE,
                     (size - padding_size) / GUESTMEM_PAGE_SIZE },
            .first_page = region->first_page +
                          (offset + padding_size) / GUESTMEM_PAGE_SIZE,
        };

        guestmem_guest_add_mapping(capture->guest, mapping);
    }
    return false;
}

static void add_cpus(GuestmemGuest *guest)
{
#ifdef TARGET_X86_64
    CPUState *cs;

    cpu_synchronize_all_states();
    CPU_FOREACH(cs) {
        const CPUX86State *env = cpu_env(cs);
        GuestmemCpu cpu = {
            .cr0 = env->cr[0],
            .cr3 = env->cr[3],
            .cr4 = env->cr[4],
            .efer = env->efer,
            .rip = env->eip,
            .rsp = env->regs[R_ESP],
            .gdt_base = env->gdt.base,
            .idt_base = env->idt.base,
            .tss_base = env->tr.base,
            .gs_base = env->segs[R_GS].base,
            .kernel_gs_base = env->kernelgsbase,
            .lstar = env->lstar,
            /* KVM also keeps an enlightened VMCS mapped between nested runs. */
            .nested = env->hflags & HF_GUEST_MASK ||
                      (env->cr[4] & CR4_VMXE_MASK &&
                       hyperv_feat_enabled(X86_CPU(cs), HYPERV_FEAT_EVMCS)),
        };

        g_array_append_val(guest->cpus, cpu);
    }
#endif
}

void guestmem_guest_capture(GuestmemGuest *guest, const GuestmemRamMap *ram_map)
{
    VMCoreInfoState *device = vmcoreinfo_find();
    Capture capture = { guest, ram_map };

    guestmem_guest_init(guest);
    add_cpus(guest);
    WITH_RCU_READ_LOCK_GUARD() {
        flatview_for_each_range(
            address_space_to_flatview(&address_space_memory), add_mapping,
            &capture);
    }
    if (device && device->has_vmcoreinfo &&
        le16_to_cpu(device->vmcoreinfo.guest_format) ==
            FW_CFG_VMCOREINFO_FORMAT_ELF) {
        guest->note_address = le64_to_cpu(device->vmcoreinfo.paddr);
        guest->note_size = le32_to_cpu(device->vmcoreinfo.size);
    }
}
