"""A lazy load with an unreadable block keeps the guest running until it accesses that block."""

import random
import time

import pytest

from harness import Config, Memcheck, MigrationError, QmpError, save, wait_for, wait_migration
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.file_faults import flip_bit
from harness.firmware import create_loader
from harness.slow_load import SlowLoad
from harness.units import MIB

RANDOM_DATA_ADDRESS, RANDOM_DATA_SIZE = 16 * MIB, 8 * MIB
DAMAGED_ADDRESS = RANDOM_DATA_ADDRESS + RANDOM_DATA_SIZE // 2


@pytest.fixture
def source(test_host):
    """The firmware never reads the random data, and the image stores it uncompressed."""
    random_data = random.Random(1).randbytes(RANDOM_DATA_SIZE)
    args = create_loader(test_host.directory / "random-data", random_data, RANDOM_DATA_ADDRESS)
    return test_host.start(Config(guest=None, memory=64, args=args))


def find_page_offset(test_host, image, address):
    content = (test_host.directory / "random-data").read_bytes()[address - RANDOM_DATA_ADDRESS :][
        :4096
    ]
    return image.read_bytes().index(content)


def assert_damage_reported(vm, cause):
    assert cause in vm.wait_event("HALITE_LOAD_DAMAGED")["data"]["error"]
    info = vm.qmp("query-halite")
    assert info["status"] == "damaged" and cause in info["error"] and info["missing-pages"] > 0
    assert cause in vm.read_stderr() and cause in vm.hmp("info halite")
    assert cause in vm.qmp("query-migrate")["blocked-reasons"][0]


def test_bad_block_is_reported_and_fatal_only_when_accessed(test_host, source):
    image = save_checkpoint(source)
    with image.open("r+b") as file:
        flip_bit(file, find_page_offset(test_host, image, DAMAGED_ADDRESS))
    vm = test_host.restore(source, image).resume()
    assert_damage_reported(vm, "wrong checksum")
    wait_for(lambda: vm.qmp("query-halite")["remaining"] <= 64 << 10, "the other blocks")
    assert vm.qmp("query-halite")["missing-pages"] <= 16

    target = test_host.directory / "target"
    target.write_text("an earlier save")
    for capabilities in [], ["halite"]:
        with pytest.raises(QmpError, match="wrong checksum"):
            save(vm, target, *capabilities)
    with pytest.raises(QmpError, match="wrong checksum"):
        vm.qmp("dump-guest-memory", paging=False, protocol=f"file:{target}")
    with pytest.raises(QmpError, match="wrong checksum"):
        vm.qmp("pmemsave", val=0, size=64 * MIB, filename=str(target))
    assert "wrong checksum" in vm.hmp("savevm one")
    assert target.read_text() == "an earlier save" and vm.get_status() == "running"

    with pytest.raises(ConnectionError):
        vm.hmp(f"xp /1x {DAMAGED_ADDRESS}")
    assert vm.wait_exit() == 1
    assert "guest RAM cannot be restored: the image is damaged: wrong checksum" in vm.read_stderr()


def test_repaired_image_completes_the_load(test_host, source):
    image = save_checkpoint(source)
    offset = find_page_offset(test_host, image, DAMAGED_ADDRESS)
    with image.open("r+b") as file:
        flip_bit(file, offset)
        vm = test_host.restore(source, image)
        assert_damage_reported(vm, "wrong checksum")
        flip_bit(file, offset)
    assert "error" not in wait_loaded(vm)
    save(vm, test_host.directory / "again", "halite")


def test_truncation_without_a_lease_leaves_the_guest_running(test_host, source):
    image = save_checkpoint(source)
    with image.open("r+b") as writer:
        load = SlowLoad(test_host, source, image)
        assert not load.vm.qmp("query-halite")["leased"]
        writer.truncate(find_page_offset(test_host, image, DAMAGED_ADDRESS))
    load.unthrottle()
    assert_damage_reported(load.vm.resume(), "truncated while in use")
    assert load.vm.get_status() == "running" and load.vm.quit() == 0


def test_migration_that_waits_for_the_load_fails_when_damage_is_found(test_host, source):
    image = save_checkpoint(source)
    with image.open("r+b") as file:
        flip_bit(
            file, find_page_offset(test_host, image, RANDOM_DATA_ADDRESS + RANDOM_DATA_SIZE - MIB)
        )
    load = SlowLoad(test_host, source, image)
    load.vm.resume().qmp("migrate", uri=f"file:{test_host.directory}/other")
    load.unthrottle()
    with pytest.raises(MigrationError, match="wrong checksum"):
        wait_migration(load.vm)
    assert load.vm.get_status() == "running"
    wait_for(lambda: "blocked-reasons" in load.vm.qmp("query-migrate"), "the blocker")


@pytest.mark.kvm
def test_guest_survives_a_storage_outage(memcheck_guest, test_host):
    source = memcheck_guest()
    load = SlowLoad(test_host, source, save_checkpoint(source))
    vm = load.vm.resume()
    vm.http_get()
    load.fail_reads()
    load.unthrottle()
    time.sleep(1)
    assert vm.is_alive()
    load.fail_reads(False)
    Memcheck(vm).verify()
    assert wait_loaded(vm)["status"] == "completed"


def test_by_default_read_errors_are_reported_and_retried_without_limit(test_host, source):
    load = SlowLoad(test_host, source, save_checkpoint(source))
    assert load.vm.qmp("query-migrate-parameters")["halite-retry-time"] == 2**32 - 1
    load.fail_reads()
    load.unthrottle()
    assert_damage_reported(load.vm, "Input/output error")
    load.fail_reads(False)
    wait_loaded(load.vm)


def test_access_during_an_outage_exits_qemu_after_halite_retry_time(test_host, source):
    args = [*source.config.args, "-global", "migration.halite-retry-time=1"]
    load = SlowLoad(test_host, source, save_checkpoint(source), args=args)
    load.fail_reads()
    with pytest.raises(ConnectionError):
        load.vm.hmp(f"xp /1x {RANDOM_DATA_ADDRESS + RANDOM_DATA_SIZE - MIB}")
    assert load.vm.wait_exit() == 1
    assert (
        "guest RAM cannot be restored: cannot read the image: Input/output" in load.vm.read_stderr()
    )
