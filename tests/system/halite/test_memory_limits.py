"""Saves and loads under a cgroup limit complete with 64 MiB of headroom, or fail cleanly."""

import random
import re
import resource

import pytest

from harness import (
    Config,
    Memcheck,
    MigrationError,
    QmpError,
    dump_ram,
    save,
    wait_migration,
)
from harness.assertions import assert_resources_released
from harness.cgroup import MemoryCgroup
from harness.checkpoint import LIVE_CAPABILITIES, save_checkpoint, wait_loaded
from harness.cli import run_halite
from harness.config import MEMFD_BACKEND
from harness.firmware import build_loader_args
from harness.huge_pages import get_huge_ram
from harness.units import MIB

HEADROOM = 64 * MIB
# The guest rewrites more than the headroom.
WORKLOAD = "memcheck start -m 160 -t 2 && memcheck verify"
MACHINE = {"memory": 384}
SAVE_PARAMETERS = {
    "default": {},
    "large buffer": {"halite_buffer_size": 1 << 30, "halite_trace_time": 3000},
    "lz4 12": {"halite_codec": "lz4", "halite_level": 12},
    "zlib 9": {"halite_codec": "zlib", "halite_level": 9},
    "zstd 19": {"halite_level": 19},
}
BUDGET_ERROR_PATTERN = (
    r"it requires \d+ MiB, and the cgroup's memory limit \(\d+ MiB\) leaves \d+ MiB"
)


@pytest.fixture
def cgroup(test_host):
    cgroup = test_host.enter_context(MemoryCgroup())
    yield cgroup
    assert cgroup.get_oom_kill_count() == 0


@pytest.fixture
def limited_guest(guest, cgroup):
    def start(headroom=HEADROOM, **config):
        vm = guest(WORKLOAD, prefix=cgroup.prefix, **MACHINE, **config)
        Memcheck(vm).verify()
        cgroup.set_headroom(headroom)
        return vm

    return start


@pytest.mark.parametrize(
    ("capabilities", "backend"),
    [(["halite"], None), (LIVE_CAPABILITIES, None), (LIVE_CAPABILITIES, MEMFD_BACKEND)],
)
@pytest.mark.kvm
def test_save_completes(limited_guest, test_host, capabilities, backend):
    vm = limited_guest(backend=backend)
    vm.set_parameters(**SAVE_PARAMETERS["large buffer"])
    save(vm, test_host.directory / "image", *capabilities)
    info = vm.qmp("query-halite")
    assert "untraced-reason" not in info and 0 < info["buffer-peak"] < HEADROOM
    restored = test_host.restore(vm, test_host.directory / "image", prefix=())
    Memcheck(restored.resume()).verify()
    Memcheck(vm.resume()).verify()


def start_firmware_machine(test_host, size, **config):
    """Start a paused machine with `size` bytes of distinct pages, which lz4 compresses by half."""
    generator = random.Random(1)
    with (test_host.directory / "content").open("wb") as file:
        for _ in range(size // 4096):
            file.write(generator.randbytes(2048) * 2)
    args = build_loader_args(test_host.directory / "content")
    args += config.pop("args", [])
    vm = test_host.start(Config(guest=None, args=args, **{"memory": 256} | config), paused=True)
    assert vm.get_status() == "prelaunch"
    return vm


@pytest.mark.parametrize("name", SAVE_PARAMETERS)
@pytest.mark.slow
def test_each_parameter_stays_within_the_limit(test_host, cgroup, name):
    vm = start_firmware_machine(test_host, 24 * MIB, prefix=cgroup.prefix)
    cgroup.set_headroom(HEADROOM)
    vm.set_parameters(**SAVE_PARAMETERS[name])
    save(vm, test_host.directory / "image", *LIVE_CAPABILITIES)
    assert vm.qmp("query-halite")["live"]
    restored = test_host.restore(vm, test_host.directory / "image", paused=True, prefix=())
    wait_loaded(restored)
    assert dump_ram(vm).diff_pages(dump_ram(restored)) == []


def test_live_save_without_memory_for_copies_pauses_the_guest(limited_guest, test_host):
    vm = limited_guest(headroom=32 * MIB)
    save(vm, test_host.directory / "image", *LIVE_CAPABILITIES)
    info = vm.qmp("query-halite")
    assert not info["live"] and re.search(BUDGET_ERROR_PATTERN, info["untraced-reason"])
    run_halite("verify", test_host.directory / "image", check=True)
    Memcheck(vm).verify()


def test_save_without_memory_is_rejected_before_the_file_is_opened(test_host, cgroup):
    vm = start_firmware_machine(test_host, 8 * MIB, prefix=cgroup.prefix)
    image = test_host.directory / "image"
    image.write_text("an earlier save")
    limit = cgroup.set_headroom(10 * MIB)
    with pytest.raises(QmpError, match=BUDGET_ERROR_PATTERN):
        save(vm, image, "halite")
    assert image.read_text() == "an earlier save"
    cgroup.set_limit(limit + HEADROOM)
    save(vm, image, "halite")


@pytest.mark.nested
def test_save_under_mem_lock_stays_within_the_memlock_limit(test_host):
    """mem-lock charges each new mapping.  Raising the hard limit needs CAP_SYS_RESOURCE."""
    unprivileged = ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]
    prefix = ["prlimit", "--memlock=unlimited", *unprivileged]
    args = ["-overcommit", "mem-lock=on-fault"]
    vm = start_firmware_machine(test_host, 8 * MIB, prefix=prefix, args=args)

    def set_headroom(size):
        limit = vm.process.get_size("VmLck") + size
        resource.prlimit(vm.process.pid, resource.RLIMIT_MEMLOCK, (limit, resource.RLIM_INFINITY))

    set_headroom(10 * MIB)
    with pytest.raises(QmpError, match="RLIMIT_MEMLOCK"):
        save(vm, test_host.directory / "image", "halite")
    set_headroom(HEADROOM)
    save(vm, test_host.directory / "image", "halite")
    run_halite("verify", test_host.directory / "image", check=True)


def start_limited_restore(test_host, cgroup, source, image, headroom, **parameters):
    """Start a restore with a limit of `headroom` above an idle QEMU plus the image's pages."""
    counts = source.qmp("query-halite")
    vm = test_host.start_destination(source, prefix=cgroup.prefix, paused=True)
    vm.set_parameters(**parameters)
    cgroup.set_headroom((counts["stored-pages"] + counts["duplicate-pages"]) * 4096 + headroom)
    vm.qmp("migrate-incoming", uri=f"file:{image}", exit_on_error=False)
    return vm


@pytest.mark.parametrize("parameters", [{}, {"halite_lazy": False}, {"halite_record_time": 60_000}])
def test_restore_completes(test_host, cgroup, parameters):
    """With halite-record-time, an unbounded cache would keep every block that a fault reads."""
    source = start_firmware_machine(test_host, 200 * MIB, memory=512)
    image = save_checkpoint(source)
    vm = start_limited_restore(test_host, cgroup, source, image, HEADROOM, **parameters)
    wait_migration(vm)
    assert vm.qmp("query-halite")["lazy"] == parameters.get("halite_lazy", True)
    vm.qmp("pmemsave", val=16 * MIB, size=200 * MIB, filename="/dev/null")
    save(vm, "exec:cat >/dev/null", "halite")
    cgroup.set_limit(4096 * MIB)
    assert dump_ram(source).diff_pages(dump_ram(vm)) == []
    assert_resources_released(vm)


def test_image_that_does_not_fit_fails_before_the_guest_runs(test_host, cgroup):
    source = start_firmware_machine(test_host, 96 * MIB)
    vm = start_limited_restore(test_host, cgroup, source, save_checkpoint(source), -32 * MIB)
    with pytest.raises(MigrationError, match=BUDGET_ERROR_PATTERN):
        wait_migration(vm)
    assert re.search(BUDGET_ERROR_PATTERN, vm.qmp("query-halite")["eager-reason"])
    assert vm.get_status() == "inmigrate"


def test_image_with_sparse_chunks_is_not_collapsed_past_the_limit(test_host, cgroup):
    sparse = test_host.directory / "sparse"
    with sparse.open("wb") as file:
        for offset in range(0, 400 * MIB, MIB):
            file.seek(offset)
            file.write(b"%d" % offset)
    args = build_loader_args(sparse)
    source = test_host.start(Config(guest=None, memory=512, args=args), paused=True)
    image = save_checkpoint(source)
    source.config = source.config.replace(args=())
    for lazy in True, False:
        vm = start_limited_restore(test_host, cgroup, source, image, HEADROOM, halite_lazy=lazy)
        assert wait_loaded(vm)["lazy"] == lazy
        assert get_huge_ram(vm) < 16 * MIB
        vm.kill()
        cgroup.set_limit(4096 * MIB)
