"""A background snapshot contains RAM as of its start, and does not disturb the guest."""

import random
import re
import threading
import time
from pathlib import Path

import pytest
from marks import mark_cases

from harness import (
    Memcheck,
    MigrationError,
    create_overlay,
    dump_ram,
    save,
    wait_for,
    wait_migration,
)
from harness.assertions import (
    assert_ram_equal_except_free,
    assert_recovers_from_failed_save,
    assert_resources_released,
)
from harness.checkpoint import open_stalled_pipe, snapshot_disk, start_live_save, wait_loaded
from harness.cli import get_image_info, run_halite
from harness.config import MEMFD_BACKEND, NUMA_ARGS
from harness.file_faults import create_small_tmpfs_prefix
from harness.huge_pages import get_huge_ram, require_huge_ram

BACKENDS = {"anonymous": None, "memfd": MEMFD_BACKEND}
MACHINES = {
    "anonymous": {},
    "memfd": {"backend": MEMFD_BACKEND},
    "numa": {"args": NUMA_ARGS},
    "uefi": {"uefi": True},
}
SMALL_BUFFER_SIZE = 16 << 20


class LiveCheckpoint:
    """A live save in progress, with a RAM dump and a disk snapshot from its checkpoint."""

    def __init__(self, test_host, vm, uri=None):
        self.test_host, self.vm, self.image = test_host, vm, test_host.directory / "image"
        start_live_save(vm, uri or f"file:{self.image}", self._at_checkpoint)

    def _at_checkpoint(self):
        self.ram = dump_ram(self.vm)
        self.disk = snapshot_disk(self.vm)

    def assert_exact(self):
        disk = create_overlay(self.test_host.directory / "restored.qcow2", self.disk)
        config = self.vm.config.replace(prefix=())
        restored = self.test_host.start(
            config, incoming=f"file:{self.image}", paused=True, disk=disk
        )
        wait_loaded(restored)
        assert_ram_equal_except_free(self.ram, restored, self.image)
        Memcheck(restored.resume()).verify()
        restored.kill()


@pytest.mark.parametrize(
    "machine", mark_cases(MACHINES, kvm=["anonymous", "memfd"], slow=["numa", "uefi"])
)
def test_image_is_exact_and_guest_runs_during_the_save(memcheck_guest, test_host, machine):
    vm = memcheck_guest(**MACHINES[machine])
    uri, pipe = open_stalled_pipe(vm)
    vm.set_parameters(halite_buffer_size=1 << 30)
    checkpoint = LiveCheckpoint(test_host, vm, uri)
    with pipe:
        Memcheck(vm).verify()
        assert b"Hello from the guest" in vm.http_get()
        assert vm.qmp("query-halite")["remaining"] > 0
        checkpoint.image.write_bytes(pipe.read())
    wait_migration(vm)

    info = vm.qmp("query-halite")
    assert info["live"] and info["remaining"] == 0 and info["faults"] > 0
    assert "traced" in {tier["name"] for tier in get_image_info(checkpoint.image)["tiers"]}
    assert vm.get_status() == "running"
    assert_resources_released(vm)
    Memcheck(vm).verify()
    vm.qmp("stop")
    checkpoint.assert_exact()


def test_huge_pages_and_mappings_are_restored(memcheck_guest, test_host):
    vm = memcheck_guest()
    vm.http_get()
    before = require_huge_ram(vm)
    for _ in range(3):
        save(vm, test_host.directory / "image", "halite", "background-snapshot")
    assert get_huge_ram(vm) >= 0.8 * before
    smaps = Path(f"/proc/{vm.process.pid}/smaps").read_text()
    assert len(re.findall(rf"^Size: +{vm.config.memory << 10} kB", smaps, re.MULTILINE)) == 1
    assert [event["event"] for event in vm.take_events()] == ["STOP", "RESUME"] * 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_paused_guest_stays_paused_and_keeps_every_byte(memcheck_guest, test_host, backend):
    vm = memcheck_guest(backend=BACKENDS[backend])
    vm.qmp("stop")
    checkpoint = LiveCheckpoint(test_host, vm)
    wait_migration(vm)
    assert vm.get_status() == "paused"
    assert checkpoint.ram.diff_pages(dump_ram(vm)) == []
    checkpoint.assert_exact()


@pytest.mark.parametrize("backend", mark_cases(BACKENDS, slow=["memfd"]))
def test_save_completes_with_the_minimum_buffer(memcheck_guest, test_host, backend):
    """The dump reads all RAM during the save, much as a guest could."""
    vm = memcheck_guest(backend=BACKENDS[backend])
    vm.set_parameters(halite_buffer_size=SMALL_BUFFER_SIZE)
    checkpoint = LiveCheckpoint(test_host, vm)
    vm.wait_event("RESUME")
    dump_ram(vm)
    wait_migration(vm)
    assert SMALL_BUFFER_SIZE / 2 < vm.qmp("query-halite")["buffer-peak"] <= SMALL_BUFFER_SIZE
    Memcheck(vm).verify()
    checkpoint.assert_exact()


@pytest.mark.parametrize("backend", BACKENDS)
def test_stalled_pipe_fails_the_save_and_not_the_guest(memcheck_guest, backend):
    vm = memcheck_guest(backend=BACKENDS[backend])
    vm.set_parameters(halite_buffer_size=SMALL_BUFFER_SIZE)
    uri, pipe = open_stalled_pipe(vm)
    with pipe:
        start_live_save(vm, uri, lambda: None)
        Memcheck(vm).verify()
        with pytest.raises(MigrationError, match="the destination is too slow"):
            wait_migration(vm)
    assert_recovers_from_failed_save(vm)


def test_full_disk(memcheck_guest, test_host):
    vm = memcheck_guest(prefix=create_small_tmpfs_prefix(test_host.directory / "small"))
    with pytest.raises(MigrationError, match="No space left on device"):
        save(vm, test_host.directory / "small/image", "halite", "background-snapshot")
    assert vm.qmp("query-halite")["live"]
    assert_recovers_from_failed_save(vm)


@pytest.mark.kvm
def test_cancel_at_pre_switchover(memcheck_guest, test_host):
    vm = memcheck_guest()
    vm.set_capabilities("halite", "background-snapshot", "pause-before-switchover", "events")
    vm.qmp("migrate", uri=f"file:{test_host.directory}/image")
    vm.wait_event("MIGRATION", status="pre-switchover")
    vm.qmp("migrate_cancel")
    assert_recovers_from_failed_save(vm)


@pytest.mark.parametrize("backend", mark_cases(BACKENDS, slow=["memfd"]))
def test_cancel_or_broken_pipe_at_random_times(guest, test_host, backend):
    """The balloon is resized, and the disk and the NIC do DMA, during each save."""
    vm = guest("memcheck start -m 24 -t 3 -r 24 -a 8 -f 8", vcpus=3, backend=BACKENDS[backend])
    vm.set_parameters(halite_trace_time=100, halite_buffer_size=1 << 30)
    rng = random.Random(7)
    for iteration in range(8):
        live = iteration % 4 != 3
        vm.set_capabilities("background-snapshot", state=False)
        vm.set_capabilities("halite", *["background-snapshot"] * live)
        vm.qmp("balloon", value=rng.choice([200, 256]) << 20)
        uri, pipe = open_stalled_pipe(vm)
        with pipe:
            vm.qmp("migrate", uri=uri)
            time.sleep(rng.random() * 0.2)
            assert not live or vm.http_get()
            pipe.read(rng.randrange(4 << 20))
            if iteration % 3:
                vm.qmp("migrate_cancel")
        with pytest.raises(MigrationError, match=r"cancelled|Broken pipe"):
            wait_migration(vm)
        assert_resources_released(vm)
        wait_for(lambda: vm.qmp("query-halite")["status"] == "failed", "the failure")
    assert_recovers_from_failed_save(vm)


def test_reset_during_the_save(memcheck_guest, test_host):
    vm = memcheck_guest()
    vm.set_parameters(halite_buffer_size=1 << 30)
    uri, pipe = open_stalled_pipe(vm)
    checkpoint = LiveCheckpoint(test_host, vm, uri)
    with pipe:
        vm.wait_event("RESUME")
        vm.qmp("system_reset")
        vm.wait_event("RESET")
        time.sleep(0.5)
        checkpoint.image.write_bytes(pipe.read())
    wait_migration(vm)
    vm.wait_http_ready()
    checkpoint.assert_exact()


def test_quit_during_the_save(memcheck_guest):
    vm = memcheck_guest()
    uri, pipe = open_stalled_pipe(vm)
    with pipe:
        start_live_save(vm, uri, lambda: None)
        vm.wait_event("RESUME")
        assert vm.quit() == 0


@pytest.mark.slow
def test_without_userfault_the_save_falls_back_to_pausing_the_guest(memcheck_guest, test_host):
    vm = memcheck_guest(args=["-overcommit", "mem-lock=on"])
    uri, pipe = open_stalled_pipe(vm)
    checkpoint = LiveCheckpoint(test_host, vm, uri)
    with pipe:
        wait_for(lambda: "untraced-reason" in vm.qmp("query-halite"), "the fallback")
        assert vm.get_status() == "finish-migrate"
        reader = threading.Thread(target=lambda: checkpoint.image.write_bytes(pipe.read()))
        reader.start()
        wait_migration(vm)
        reader.join()
    assert not vm.qmp("query-halite")["live"] and "mem-lock" in vm.hmp("info halite")
    assert vm.get_status() == "running"
    run_halite("verify", checkpoint.image, check=True)
    checkpoint.assert_exact()
