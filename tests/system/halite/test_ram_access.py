"""Other ways in which QEMU reads, shares and transfers RAM, and the resident size afterwards."""

import os
import random
from pathlib import Path

import pytest
from marks import mark_cases

from harness import (
    Config,
    Memcheck,
    dump_ram,
    get_resident_ram,
    save,
    wait_for,
    wait_migration,
)
from harness.checkpoint import (
    LIVE_CAPABILITIES,
    open_stalled_pipe,
    save_checkpoint,
    start_live_save,
    wait_loaded,
)
from harness.cli import run_halite
from harness.config import MEMFD_BACKEND
from harness.firmware import FIRMWARE_ONLY, create_loader
from harness.huge_pages import get_khugepaged_size
from harness.migration import wait_migration_status
from harness.qtest import Qtest
from harness.root import run_as_root, write_as_root
from harness.slow_load import SlowLoad
from harness.units import MIB

KSM = Path("/sys/kernel/mm/ksm")


def create_config(test_host, content, *args, **config):
    loader = create_loader(test_host.directory / "content", content)
    return Config(guest=None, memory=128, args=[*loader, *args], **config)


def test_cpr_transfer_waits_for_the_load(test_host):
    content = random.Random(1).randbytes(32 * MIB)
    config = create_config(
        test_host, content, "-machine", "aux-ram-share=on", backend=MEMFD_BACKEND
    )
    source = test_host.start(config, paused=True)
    load = SlowLoad(test_host, source, save_checkpoint(source), paused=True)

    def build_unix_channel(name):
        address = {"transport": "socket", "type": "unix", "path": str(test_host.directory / name)}
        return {"channel-type": name, "addr": address}

    cpr = f"cpr,addr.transport=socket,addr.type=unix,addr.path={test_host.directory}/cpr"
    args = [*config.args, "-incoming", f"channel-type={cpr}"]
    destination = test_host.start(
        config.replace(args=args), incoming=f"unix:{test_host.directory}/main", paused=True
    )
    wait_for((test_host.directory / "cpr").exists, "the CPR socket")
    load.vm.set_parameters(mode="cpr-transfer")
    load.unthrottle_after_delay()
    load.vm.qmp("migrate", channels=[build_unix_channel("main"), build_unix_channel("cpr")])
    wait_migration(load.vm)
    load.vm.quit()
    wait_migration(destination)
    assert dump_ram(source).diff_pages(dump_ram(destination)) == []


@pytest.mark.parametrize("phase", ["trace", "switchover"])
def test_cancelled_save_leaves_no_valid_image_on_a_block_device(test_host, phase):
    vm = test_host.start(FIRMWARE_ONLY)
    save(vm, test_host.directory / "volume", *LIVE_CAPABILITIES)
    os.truncate(test_host.directory / "volume", 16 * MIB)
    device = run_as_root("losetup", "--find", "--show", test_host.directory / "volume")
    test_host.callback(run_as_root, "losetup", "--detach", device)
    run_as_root("setfacl", "-m", f"u:{os.getuid()}:rw", device)
    test_host.callback(run_as_root, "setfacl", "-b", device)
    with open(device, "rb") as file:
        assert run_halite("verify", "-", stdin=file).returncode == 0

    vm.set_capabilities("background-snapshot", state=False)
    vm.set_capabilities("pause-before-switchover", "events")
    vm.set_parameters(halite_trace_time=60_000 if phase == "trace" else 0)
    with open(device, "r+b") as file:
        vm.qmp("migrate", uri=vm.send_fd("image", file.fileno()))
    vm.wait_event("MIGRATION", status="active" if phase == "trace" else "pre-switchover")
    vm.qmp("migrate_cancel")
    vm.wait_event("MIGRATION", status="cancelled")
    with open(device, "rb") as file:
        assert "not a Halite image" in run_halite("verify", "-", stdin=file).stderr


@pytest.mark.parametrize("codec", ["zstd", "lz4", "zlib"])
def test_guest_data_stays_out_of_core_dumps(test_host, codec):
    generator, marker = random.Random(1), b"a secret of the guest's"
    content = b"".join(marker + generator.randbytes(4096 - len(marker)) for _ in range(4096))
    source = test_host.start(create_config(test_host, content), paused=True)
    source.set_parameters(halite_codec=codec)
    image = save_checkpoint(source)
    # The head of the image passes through QEMU's own stream buffer, as any stream does.
    args = ["-machine", "dump-guest-core=off"]
    load = SlowLoad(test_host, source, image, paused=True, args=args)
    load.vm.qmp("pmemsave", val=16 * MIB, size=1, filename="/dev/null")
    baseline = load.vm.process.count_in_core_dump(marker)
    assert baseline <= (32 << 10) // 4096

    load.finish()
    load.vm.set_parameters(halite_codec=codec)
    uri, pipe = open_stalled_pipe(load.vm)
    with pipe:
        start_live_save(load.vm, uri, lambda: None)
        pipe.read(4 * MIB)
        assert load.vm.process.count_in_core_dump(marker) <= baseline


def test_writes_to_preallocated_zero_pages_count_against_the_buffer(test_host):
    content = random.Random(1).randbytes(16 * MIB)
    vm = test_host.start(
        create_config(test_host, content, backend="memory-backend-ram,prealloc=on")
    )
    qtest = Qtest(test_host, vm)
    vm.qmp("stop")
    vm.set_parameters(halite_buffer_size=16 * MIB)
    vm.process.reset_peak_rss()
    before = vm.process.get_rss()
    uri, pipe = open_stalled_pipe(vm)
    with pipe:
        start_live_save(vm, uri, lambda: None)
        wait_for(lambda: vm.qmp("query-halite")["live"], "the checkpoint")
        for address in range(32 * MIB, 120 * MIB, MIB):
            qtest.send(f"memset {address} {MIB} 1")
        assert vm.process.get_peak_rss() - before < 48 * MIB
        vm.wait_event("MIGRATION", status="failed")
    assert "filled halite-buffer-size" in vm.qmp("query-migrate")["error-desc"]
    assert get_resident_ram(vm) == 128 * MIB


# Two files grow alternately and the larger is deleted, so the balloon gets part of each huge page.
FRAGMENT_MEMORY = """
    mount -o remount,size=300M /dev/shm && cd /dev/shm && perl -e '
        open KEPT, ">kept"; open FREED, ">freed";
        for (1 .. 400) { syswrite KEPT, pack("N", $_) x 16384; syswrite FREED, "x" x 458752 }
    ' && rm freed
"""


@pytest.mark.parametrize(
    "backend", mark_cases([None, "memory-backend-ram,prealloc=on"], slow=[None])
)
def test_ballooned_guest_keeps_its_resident_size(guest, test_host, backend):
    vm = guest(FRAGMENT_MEMORY, memory=384, backend=backend)
    vm.qmp("balloon", value=150 * MIB)
    wait_for(lambda: vm.qmp("query-balloon")["actual"] == 150 * MIB, "the balloon")
    # khugepaged refills partly ballooned huge pages at any time, under stock QEMU too.
    collapsed_before = get_khugepaged_size()
    before = get_resident_ram(vm)
    assert before < 200 * MIB

    def get_growth(machine):
        return get_resident_ram(machine) - before - (get_khugepaged_size() - collapsed_before)

    save(vm, test_host.directory / "image", *LIVE_CAPABILITIES)
    assert get_growth(vm) < 8 * MIB
    vm.qmp("stop")
    restored = test_host.restore(vm, test_host.directory / "image", paused=True, backend=None)
    wait_loaded(restored)
    assert get_growth(restored) < 8 * MIB


@pytest.fixture
def merged_guest(guest, test_host):
    """Other tests' guests have mem-merge off, so ksmd does not scan them."""
    vm = guest("memcheck start -m 16 -r 8 && yes | head -c 64M >/dev/shm/same", mem_merge=True)
    for name, value in ("pages_to_scan", 2000), ("run", 1):
        test_host.callback(write_as_root, KSM / name, (KSM / name).read_text())
        write_as_root(KSM / name, value)
    wait_for(lambda: count_merged_pages(vm) > 60 * MIB // 4096, "ksmd to merge")
    return vm


def count_merged_pages(vm):
    return int(Path(f"/proc/{vm.process.pid}/ksm_merging_pages").read_text())


def get_proportional_size(vm):
    return vm.process.get_size("Pss_Anon", "smaps_rollup")


@pytest.mark.kvm
@pytest.mark.slow
def test_merged_pages_stay_merged(merged_guest, test_host):
    vm = merged_guest
    before = get_proportional_size(vm)
    save(vm, test_host.directory / "image", *LIVE_CAPABILITIES)
    assert "ksmd is running" in vm.qmp("query-halite")["untraced-reason"]

    write_as_root(KSM / "run", 0)
    uri, pipe = open_stalled_pipe(vm)
    with pipe:
        start_live_save(vm, uri, lambda: None)
        Memcheck(vm).verify()
        (test_host.directory / "image").write_bytes(pipe.read())
    wait_migration(vm)
    assert vm.qmp("query-halite")["live"] and vm.qmp("query-halite")["faults"]
    vm.set_capabilities("background-snapshot", "pause-before-switchover", state=False)
    save(vm, test_host.directory / "last")
    assert get_proportional_size(vm) < before + 24 * MIB
    Memcheck(test_host.restore(vm, test_host.directory / "image").resume()).verify()


@pytest.mark.parametrize("capabilities", [["multifd", "mapped-ram"], ["background-snapshot"]])
def test_migration_that_waits_for_the_load_can_be_cancelled(test_host, capabilities):
    source = test_host.start(
        create_config(test_host, random.Random(1).randbytes(8 * MIB)), paused=True
    )
    # Setting background-snapshot during the load would block until the load completes.
    is_preset = capabilities == ["background-snapshot"]
    args = [*source.config.args, *["-global", "migration.x-background-snapshot=on"] * is_preset]
    vm = SlowLoad(test_host, source, save_checkpoint(source), args=args).vm.resume()
    if not is_preset:
        vm.set_capabilities(*capabilities)
    vm.qmp("migrate", uri=f"file:{test_host.directory}/other")
    vm.qmp("migrate_cancel")
    wait_migration_status(vm, "cancelled")
    assert vm.get_status() == "running" and vm.qmp("query-halite")["status"] == "loading"
