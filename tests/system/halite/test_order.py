"""The guest's accesses determine the page order of the next image."""

import pytest

from harness import Memcheck, create_overlay, dump_ram, save, wait_migration
from harness.accel import NESTED
from harness.assertions import assert_ram_equal_except_free
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.cli import get_image_info, run_halite
from harness.config import MEMFD_BACKEND
from harness.huge_pages import get_huge_ram, require_huge_ram

RECORD_ARGS = ["-global", "migration.halite-record-time=600000"]


def count_traced_pages(image):
    return sum(tier["pages"] for tier in get_image_info(image)["tiers"] if tier["name"] == "traced")


def serve_first_request(test_host, source, image):
    """Restore `image` with demand faults only, serve a request, and return the VM and counters."""
    vm = test_host.restore(source, image, args=RECORD_ARGS)
    assert vm.resume().http_get()
    vm.qmp("stop")
    return vm, vm.qmp("query-halite")


@pytest.mark.kvm
@pytest.mark.parametrize("backend", [None, MEMFD_BACKEND])
def test_running_guest_is_traced_and_its_final_ram_matches_the_image(
    memcheck_guest, test_host, backend
):
    source = memcheck_guest(backend=backend)
    huge_before = None if backend else require_huge_ram(source)  # a memfd is not anonymous
    image = test_host.directory / "image"
    save(source, image, "halite")
    info = source.qmp("query-halite")
    assert source.get_status() == "postmigrate" and not info["live"]
    assert info["vcpu-faults"] > 0 and count_traced_pages(image) > 0
    if not backend:
        assert get_huge_ram(source) >= 0.8 * huge_before

    restored = test_host.restore(source, image, paused=True)
    wait_loaded(restored)
    assert_ram_equal_except_free(source, restored, image)
    Memcheck(source.resume()).verify()


def test_tracing_can_be_disabled(memcheck_guest, test_host):
    source = memcheck_guest()
    source.set_parameters(halite_trace_time=0)
    save(source, test_host.directory / "image", "halite")
    assert count_traced_pages(test_host.directory / "image") == 0
    assert [event["event"] for event in source.take_events()] == ["STOP"]


def test_recorded_order_is_used_by_the_next_save_and_by_repack(guest, test_host):
    source = guest()
    image = save_checkpoint(source)
    recorder, unordered_info = serve_first_request(test_host, source, image)
    assert (
        unordered_info["status"] == "loading"
        and unordered_info["remaining"] == unordered_info["total"]
    )
    traced_image = save_checkpoint(recorder)
    assert count_traced_pages(image) == 0 < count_traced_pages(traced_image)

    orders = {
        "traced": ["--order-from", traced_image],
        "physical": ["--order", "physical"],
        "random": ["--order", "Random"],
    }
    faults = {}
    for name, options in orders.items():
        repacked = test_host.directory / name
        run_halite("repack", *options, image, repacked, check=True)
        faults[name] = serve_first_request(test_host, source, repacked)[1]["disk-faults"]
    # Nested, a request takes so long that the guest's untraced background work adds faults.
    assert (1.3 if NESTED else 2) * faults["traced"] < faults["physical"] < faults["random"]
    assert faults["traced"] < unordered_info["disk-faults"]

    restored = test_host.restore(source, test_host.directory / "traced", paused=True)
    wait_loaded(restored)
    assert_ram_equal_except_free(dump_ram(source), restored, image)


def test_writer_ends_the_recording(guest, test_host):
    source = guest()
    image = save_checkpoint(source)
    vm, _ = serve_first_request(test_host, source, image)
    image.write_bytes(b"gone")
    assert wait_loaded(vm)["lazy"] and vm.resume().http_get()


@pytest.mark.slow
def test_clones_of_one_image_are_independent(guest, test_host):
    source = guest(guest="small-6.12", args=["-device", "vmgenid,guid=auto"])
    source.run("head -c 16 /dev/urandom >/dev/null")
    image = save_checkpoint(source)
    source.quit()
    clones = [
        test_host.start(
            source.config,
            incoming=f"file:{image}",
            disk=create_overlay(test_host.directory / f"clone-{n}.qcow2", source.disk),
        )
        for n in range(3)
    ]
    for n, clone in enumerate(clones):
        wait_migration(clone)
        assert clone.resume().http_get()
        clone.run(f"echo {n} >/root/name && sync && echo 3 >/proc/sys/vm/drop_caches")
    assert all(wait_loaded(clone)["lazy"] for clone in clones)
    assert [clone.run("cat /root/name") for clone in clones] == ["0\n", "1\n", "2\n"]
    assert len({clone.qmp("query-vm-generation-id")["guid"] for clone in clones}) == 3
    assert all("virtual machine fork" in clone.run("busybox dmesg") for clone in clones)
    assert len({clone.run("head -c 16 /dev/urandom | md5sum") for clone in clones}) == 3
