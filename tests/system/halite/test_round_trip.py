"""RAM after a restore is RAM at the checkpoint, on every kind of machine."""

import pytest
from marks import mark_cases

from harness import STOCK, Config, Memcheck, dump_ram, get_resident_ram, save, wait_migration
from harness.assertions import assert_ram_equal_except_free
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.cli import get_image_info, run_halite
from harness.config import MEMFD_BACKEND, NUMA_ARGS
from harness.firmware import FIRMWARE_ONLY, create_loader
from harness.slow_load import SlowLoad
from harness.units import PAGE_SIZE

SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
MACHINES = {
    "q35": {},
    "pc-vga-sandbox": {"machine": "pc", "args": ["-device", "VGA", "-sandbox", SANDBOX]},
    "uefi": {"uefi": True},
    "memfd": {"backend": MEMFD_BACKEND},
    "numa": {"args": NUMA_ARGS},
    "above-4g": {"machine": "q35,max-ram-below-4g=128M"},
}


@pytest.mark.parametrize(
    "machine", mark_cases(MACHINES, kvm=["q35"], slow=["pc-vga-sandbox", "uefi", "numa"])
)
def test_lazy_restore_is_exact_and_the_guest_keeps_running(memcheck_guest, test_host, machine):
    source = memcheck_guest(**MACHINES[machine])
    image = save_checkpoint(source)

    paused_vm = test_host.restore(source, image, paused=True)
    assert wait_loaded(paused_vm)["lazy"]
    assert assert_ram_equal_except_free(source, paused_vm, image)

    load = SlowLoad(test_host, source, image)
    assert b"Hello from the guest" in load.vm.resume().http_get()
    load.assert_loading()
    Memcheck(load.vm).verify()
    assert load.finish()["disk-faults"] > 0
    Memcheck(load.vm).verify()


def test_ram_read_through_faults_is_exact(memcheck_guest, test_host):
    source = memcheck_guest()
    image = save_checkpoint(source)
    load = SlowLoad(test_host, source, image, paused=True)
    assert_ram_equal_except_free(source, load.vm, image)
    assert load.finish()["disk-faults"] > get_image_info(image)["locality-blocks"] / 2


def test_without_vmcoreinfo_every_byte_is_kept(memcheck_guest, test_host):
    source = memcheck_guest(vmcoreinfo=False)
    image = save_checkpoint(source)
    report = source.qmp("query-halite")
    assert report["ordered"] and "vmcoreinfo" in report["free-pages-reason"]
    restored = test_host.restore(source, image, paused=True)
    wait_loaded(restored)
    assert dump_ram(source).diff_pages(dump_ram(restored)) == []


@pytest.mark.parametrize("kernel", mark_cases(["small", "small-6.12"], slow=["small-6.12"]))
def test_only_pages_that_the_guest_freed_are_dropped(guest, test_host, kernel):
    """init_on_free=1 zeroes each freed page, so any page that differs was in use."""
    source = guest("memcheck start -m 16 -t 2 -a 32 -f 16", guest=kernel, append="init_on_free=1")
    for _ in range(2):
        image = save_checkpoint(source)
        assert "free-pages-reason" not in source.qmp("query-halite")
        restored = test_host.restore(source, image, paused=True)
        wait_loaded(restored)
        assert dump_ram(source).diff_pages(dump_ram(restored)) == []
        source.qmp("cont")
        Memcheck(source).verify()


@pytest.mark.parametrize("kernel", mark_cases(["small", "small-6.12"], slow=["small-6.12"]))
def test_freed_pages_take_no_space(guest, kernel):
    source = guest(guest=kernel)
    source.set_parameters(halite_codec="zstd")
    idle_size = save_checkpoint(source).stat().st_size
    source.qmp("cont")
    source.run("head -c 64M /dev/urandom >/dev/shm/noise && rm /dev/shm/noise")
    image = save_checkpoint(source)
    assert get_image_info(image)["pages"]["free"] * PAGE_SIZE > 48 << 20
    assert image.stat().st_size < idle_size + (16 << 20)


def test_free_pages_with_a_poison_pattern_are_kept(guest, test_host):
    source = guest()
    source.run(r"head -c 16M /dev/zero | tr '\0' '\252' >/dev/shm/poison && rm /dev/shm/poison")
    restored = test_host.restore(source, save_checkpoint(source), paused=True)
    assert wait_loaded(restored)["free-pages"] > 0
    ram = dump_ram(restored)
    pages = (
        ram.read_page(address)
        for address_range in ram.ranges
        for address in address_range[:: 8 * PAGE_SIZE]
    )
    assert sum(page == b"\xaa" * PAGE_SIZE for page in pages) * 8 * PAGE_SIZE > 12 << 20


@pytest.mark.parametrize("codec", mark_cases(["zstd", "lz4", "zlib"], slow=["zlib"]))
def test_each_codec_restores_and_converts_for_stock(memcheck_guest, test_host, codec):
    source = memcheck_guest()
    source.set_parameters(halite_codec=codec, halite_level=3)
    image = save_checkpoint(source)
    assert get_image_info(image)["codec"] == codec
    run_halite("verify", image, check=True)
    run_halite("convert", image, test_host.directory / "stream", check=True)

    patched = test_host.restore(source, image, paused=True)
    stock = test_host.restore(source, test_host.directory / "stream", paused=True, qemu=STOCK)
    wait_loaded(patched)
    wait_migration(stock)
    assert_ram_equal_except_free(source, patched, image)
    assert dump_ram(patched).diff_pages(dump_ram(stock)) == []
    Memcheck(stock.resume()).verify()


def test_running_guest_ends_paused_and_restores_running(memcheck_guest, test_host):
    source = memcheck_guest()
    image = test_host.directory / "image"
    statistics = save(source, image, "halite")
    assert source.get_status() == "postmigrate"
    assert statistics["ram"]["transferred"] == image.stat().st_size
    assert image.stat().st_mode & 0o077 == 0
    restored = test_host.restore(source, image)
    wait_migration(restored)
    assert restored.get_status() == "running"
    Memcheck(restored).verify()


def test_image_at_a_file_offset(guest, test_host):
    source = guest()
    image = test_host.directory / "image"
    image.write_bytes(b"x" * 1001)
    save(source, f"file:{image},offset=1001", "halite")
    run_halite("verify", "--offset", 1001, image, check=True)
    restored = test_host.restore(source, f"{image},offset=1001")
    assert wait_loaded(restored)["lazy"]
    assert restored.http_get()


@pytest.mark.slow
def test_hot_plugged_memory_is_restored(guest, test_host):
    source = guest(memory_options="slots=2,maxmem=2G")
    source.qmp("object-add", qom_type="memory-backend-ram", id="more", size=256 << 20)
    source.qmp("device_add", driver="pc-dimm", id="dimm", memdev="more")
    source.run("until [ $(awk '/MemTotal/ {print $2}' /proc/meminfo) -gt 400000 ]; do :; done")
    Memcheck(source).start(mib=240, rate=16)
    image = save_checkpoint(source)

    dimm = ["-object", "memory-backend-ram,id=more,size=256M", "-device", "pc-dimm,memdev=more"]
    restored = test_host.restore(source, image, paused=True, args=dimm)
    assert wait_loaded(restored)["lazy"]
    assert_ram_equal_except_free(source, restored, image)
    Memcheck(restored.resume()).verify()


def test_without_page_tables_the_order_is_physical(test_host):
    loader = create_loader(test_host.directory / "data", b"\x01" * PAGE_SIZE)
    source = test_host.start(FIRMWARE_ONLY.replace(args=loader), paused=True)
    image = save_checkpoint(source)
    assert not source.qmp("query-halite")["ordered"]
    assert {tier["name"] for tier in get_image_info(image)["tiers"]} - {"device"} == {"physical"}
    restored = test_host.restore(source, image, paused=True)
    wait_loaded(restored)
    assert dump_ram(source).diff_pages(dump_ram(restored)) == []


def test_resume_set_is_small_and_comes_first(guest):
    tiers = get_image_info(save_checkpoint(guest()))["tiers"]
    assert [tier["name"] for tier in tiers][:3] == ["device", "resume", "recent"]
    assert tiers[1]["size"] < 1 << 20


@pytest.mark.parametrize("backend", [None, MEMFD_BACKEND])
def test_saving_leaves_untouched_ram_unallocated(test_host, backend):
    source = test_host.start(Config(memory=4096, backend=backend)).wait_booted()
    source.qmp("stop")
    before = get_resident_ram(source), source.process.get_size("VmPTE")
    save_checkpoint(source)
    assert 0 < get_resident_ram(source) == before[0] < 1 << 30
    assert source.process.get_size("VmPTE") < before[1] + (1 << 20)


def test_image_is_created_with_mode_0600(test_host):
    vm = test_host.start(Config(guest=None, prefix=["sh", "-c", 'umask 0 && exec "$@"', "sh"]))
    assert save_checkpoint(vm).stat().st_mode & 0o777 == 0o600
