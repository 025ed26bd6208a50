"""MiG fits a real cgroup's limit, leaves sparse RAM sparse, and stays out of core dumps."""

import os
import re
from pathlib import Path

import pytest
from mig_checks import (
    assert_source_runs,
    create_random_data_loader,
    finish_and_compare_ram,
    wait_sent,
)

from harness import Config, Memcheck, MigrationError, get_resident_ram
from harness.cgroup import MemoryCgroup
from harness.config import MEMFD_BACKEND
from harness.migration import MAX_DOWNTIME_MS
from harness.migration_run import MigrationRun, get_mig_page_counts, start_mig_destination
from harness.units import MIB
from harness.workloads import READ_FILES

FILL_RAM = f"{READ_FILES}; head -c 64M /dev/urandom >/dev/shm/noise; memcheck start -m 8 -t 1 -r 1"
MAX_PARAMETERS = {"mig_history_size": 64 << 30, "mig_level": 7}


class LimitedMigration:
    """Each end has a cgroup, limited to its entry in `headrooms` above the guest's needs."""

    def __init__(self, guest, test_host, headrooms, setup=FILL_RAM, /, **config):
        self.cgroups = [test_host.enter_context(MemoryCgroup()) for _ in headrooms]
        self.source = guest(setup, prefix=self.cgroups[0].prefix, **config)
        self.source.run(":")
        self.destination = test_host.start_destination(
            self.source, paused=True, prefix=self.cgroups[1].prefix
        )
        self._test_host = test_host
        self._headrooms = headrooms

    def start(self, *capabilities, **parameters):
        for vm in self.source, self.destination:
            vm.set_capabilities(*capabilities)
            vm.set_parameters(downtime_limit=MAX_DOWNTIME_MS, **parameters)
        self.cgroups[0].set_headroom(self._headrooms[0])
        self.cgroups[1].set_headroom(self._headrooms[1] + get_resident_ram(self.source))
        self.migration_run = MigrationRun(self._test_host, self.source, self.destination).start()

    def finish(self):
        info = self.migration_run.finish()
        for cgroup in self.cgroups:
            assert cgroup.get_oom_kill_count() == 0
            cgroup.set_headroom(16 << 30)  # for the checks that follow
        return info["mig"]


@pytest.mark.parametrize(
    "headrooms", [(64 * MIB, 64 * MIB), (8 << 30, 64 * MIB)], ids=["both", "destination"]
)
def test_64_mib_of_headroom_suffice(guest, test_host, headrooms):
    migration = LimitedMigration(guest, test_host, headrooms, memory=512)
    migration.start("mig", mig_history_size=64 << 30, mig_level=3)
    info = migration.finish()
    assert info["active"] and info["history-size"] < 64 * MIB
    finish_and_compare_ram(migration.migration_run)
    Memcheck(migration.destination.resume()).verify()


@pytest.mark.long
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        MAX_PARAMETERS,
        {"mig_history_size": 16 * MIB, "mig_level": 4},
        {"mig_without": "free,history"},
    ],
    ids=["default", "largest", "smallest", "without"],
)
@pytest.mark.parametrize("headroom", [64 * MIB, 1400 * MIB])
def test_server_migrates_within_a_limit(guest, test_host, parameters, headroom):
    setup = "memcheck start -m 8 -t 1 -r 1"
    migration = LimitedMigration(
        guest, test_host, [headroom] * 2, setup, guest="server", memory=2048
    )
    migration.start("mig", "multifd", **parameters)
    assert migration.finish()["active"]
    finish_and_compare_ram(migration.migration_run)
    Memcheck(migration.destination.resume()).verify()


INSUFFICIENT_HEADROOMS = {"source": (28 * MIB, 8 << 30), "destination": (8 << 30, 28 * MIB)}
BUDGET_ERROR_PATTERN = r"the {}'s memory budget .*requires \d+ MiB, and .* leaves \d+ MiB"


@pytest.mark.parametrize("side", INSUFFICIENT_HEADROOMS)
def test_mig_auto_falls_back_without_enough_memory(guest, test_host, side):
    migration = LimitedMigration(guest, test_host, INSUFFICIENT_HEADROOMS[side], memory=512)
    migration.start(mig_auto=True)
    info = migration.finish()
    assert not info["active"] and re.search(BUDGET_ERROR_PATTERN.format(side), info["reason"])
    Memcheck(migration.destination.resume()).verify()


@pytest.mark.parametrize("side", INSUFFICIENT_HEADROOMS)
def test_capability_fails_without_enough_memory(guest, test_host, side):
    migration = LimitedMigration(guest, test_host, INSUFFICIENT_HEADROOMS[side], memory=512)
    migration.start("mig")
    with pytest.raises(MigrationError, match=BUDGET_ERROR_PATTERN.format(side)):
        migration.finish()
    migration.cgroups[0].set_headroom(16 << 30)
    assert_source_runs(migration.source)


def get_memfd_size(vm):
    """Return the allocated size of the guest's memfd, in bytes."""
    descriptors = Path(f"/proc/{vm.process.pid}/fd").iterdir()
    memfd = next(fd for fd in descriptors if "memory-backend-memfd" in os.readlink(fd))
    return memfd.stat().st_blocks * 512


def test_shared_memory_stays_sparse(test_host):
    config = Config(guest=None, backend=MEMFD_BACKEND)
    source = test_host.start(config.replace(args=create_random_data_loader(test_host)), paused=True)
    migration_run = MigrationRun(
        test_host, source, start_mig_destination(test_host, source)
    ).start()
    migration_run.finish()
    assert get_memfd_size(migration_run.destination) <= get_memfd_size(source) < 16 * MIB
    finish_and_compare_ram(migration_run)


@pytest.mark.long
def test_busy_guests_shared_memory_stays_sparse(memcheck_guest, test_host):
    source = memcheck_guest(memory=512, backend=MEMFD_BACKEND)
    size = get_memfd_size(source)
    assert size < 256 * MIB
    migration_run = MigrationRun(
        test_host, source, start_mig_destination(test_host, source)
    ).start()
    migration_run.finish()
    assert get_memfd_size(source) < size + 32 * MIB
    assert get_memfd_size(migration_run.destination) <= get_memfd_size(source)
    finish_and_compare_ram(migration_run)
    Memcheck(migration_run.destination.resume()).verify()


def test_unplugged_memory_is_not_read(test_host):
    """Without a free huge page, a read raises SIGBUS."""
    backend = "memory-backend-memfd,id=mem,size=1G,hugetlb=on,reserve=off"
    args = ["-object", backend, "-device", "virtio-mem-pci,memdev=mem,requested-size=0"]
    config = Config(guest=None, memory=64, memory_options="maxmem=2G", args=args)
    # Under KVM, running firmware remaps memory, which makes all RAM dirty again.
    source = test_host.start(config, paused=True)
    migration_run = MigrationRun(
        test_host, source, start_mig_destination(test_host, source)
    ).start()
    assert sum(get_mig_page_counts(migration_run.finish()).values()) < 128 * MIB / 4096
    assert get_memfd_size(source) == get_memfd_size(migration_run.destination) == 0


@pytest.mark.parametrize("level", [1, 4], ids=["zstd", "lzma"])
def test_guest_data_stays_out_of_core_dumps(test_host, level):
    pattern = os.urandom(16)
    config = Config(guest=None, memory=64, machine="q35,dump-guest-core=off")
    # qtest would leave the pattern on QEMU's heap, so it comes from a file that backs the source.
    ram = test_host.directory / "ram"
    ram.write_bytes(b"".join(pattern + os.urandom(112) for _ in range(64 * MIB // 128)))
    source = test_host.start(
        config.replace(backend=f"memory-backend-file,mem-path={ram}"), paused=True
    )
    source.set_parameters(mig_level=level)
    migration_run = MigrationRun(
        test_host, source, start_mig_destination(test_host, source, backend=None), mbits=40
    ).start()
    wait_sent(migration_run, 6 * MIB)
    for vm in source, migration_run.destination:
        # As in a stock migration, QEMUFile's 32 KiB buffer holds part of the stream.
        assert vm.process.count_in_core_dump(pattern) <= 32768 // 128
