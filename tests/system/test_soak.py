"""Hundreds of saves, restores and migrations of one guest that verifies its memory and disk."""

import os
import random

import pytest

from harness import Memcheck, get_resident_ram, migrate, save, wait_for, wait_migration
from harness.assertions import assert_resources_released
from harness.checkpoint import snapshot_disk, start_live_save, wait_loaded
from harness.cli import run_halite

CYCLES = int(os.environ.get("HALITE_SOAK_CYCLES", "500"))
LEAK_CHECK_CYCLES = 42  # the last cycles, which run in one QEMU process so that a leak accumulates
CAPABILITIES = ("halite", "background-snapshot", "pause-before-switchover", "mig")
THREAD_EXIT_TIMEOUT = 30


def wait_mig_threads_ended(vm):
    """MiG's threads and QEMU's own migration threads have the same prefix."""
    wait_for(
        lambda: not any(name.startswith("mig/") for name in vm.process.get_thread_names()),
        "the mig/ threads to end",
        THREAD_EXIT_TIMEOUT,
    )


class SoakRunner:
    def __init__(self, test_host, vm):
        self.test_host, self.vm, self.image = test_host, vm, test_host.directory / "image"

    def _replace_vm(self, vm):
        self.vm.close()
        self.vm = vm

    def _restore(self, disk):
        self.vm.kill()
        self._replace_vm(
            self.test_host.start(self.vm.config, incoming=f"file:{self.image}", disk=disk)
        )
        wait_migration(self.vm)

    def save_live(self):
        save(self.vm, self.image, "halite", "background-snapshot")
        run_halite("verify", self.image, check=True)

    def save_paused(self):
        save(self.vm, self.image, "halite")
        self.vm.qmp("cont")

    def restore_lazily(self):
        save(self.vm, self.image, "halite")
        self._restore(self.vm.disk)

    def revert_to_snapshot(self):
        frozen_disks = []
        start_live_save(
            self.vm, f"file:{self.image}", lambda: frozen_disks.append(snapshot_disk(self.vm))
        )
        wait_migration(self.vm)
        overlay = self.vm.disk
        self._restore(frozen_disks[0])
        overlay.unlink()

    def _migrate(self, paused):
        destination = self.test_host.start_destination(self.vm, paused=paused)
        self.vm.set_parameters(downtime_limit=3000)
        migrate(self.vm, destination, "mig")
        for vm in self.vm, destination:
            wait_mig_threads_ended(vm)
        return destination

    def migrate_with_mig(self):
        self._replace_vm(self._migrate(paused=False))

    def migrate_and_resume_source(self):
        self._migrate(paused=True).close()
        self.vm.qmp("cont")

    def run_cycle(self, step):
        self.vm.set_capabilities(*CAPABILITIES, state=False)
        self.vm.set_parameters(halite_trace_time=50)
        step()
        Memcheck(self.vm).run_command("status")

    def get_resource_usage(self):
        """Return threads, descriptors and RSS, excluding thread pool workers and guest RAM."""
        process = self.vm.process
        assert_resources_released(self.vm)
        wait_mig_threads_ended(self.vm)
        persistent_threads = [name for name in process.get_thread_names() if name != "worker"]
        return (
            len(persistent_threads),
            len(process.get_fd_targets()),
            process.get_rss() - get_resident_ram(self.vm),
        )


@pytest.mark.long
@pytest.mark.timeout(7200)
def test_soak(guest, test_host):
    vm = guest(
        "memcheck start -m 16 -t 2 -r 8 -a 4 -f 8",
        disk_device="scsi-hd",
        args=["-device", "virtio-scsi-pci,vic=on"],
    )
    soak, rng = SoakRunner(test_host, vm), random.Random(1)
    same_process_steps = [soak.save_live, soak.save_paused, soak.migrate_and_resume_source]
    for cycle in range(CYCLES - LEAK_CHECK_CYCLES):
        step = rng.choice(
            [
                *same_process_steps,
                soak.restore_lazily,
                soak.revert_to_snapshot,
                soak.migrate_with_mig,
            ]
        )
        print(cycle, step.__name__)
        soak.run_cycle(step)
        if cycle % 20 == 0:
            Memcheck(soak.vm).verify()

    soak.run_cycle(soak.restore_lazily)
    wait_loaded(soak.vm)
    Memcheck(soak.vm).verify()
    usages = []
    for cycle in range(LEAK_CHECK_CYCLES):
        soak.run_cycle(same_process_steps[cycle % len(same_process_steps)])
        usages.append(soak.get_resource_usage())
    (threads, fds, memory), last = usages[LEAK_CHECK_CYCLES // 2 - 1], usages[-1]
    assert last[0] <= threads and last[1] <= fds and last[2] < memory + (16 << 20), usages
    Memcheck(soak.vm).verify()
