"""Images and running guests pass from the last release to this build."""

import pytest

from harness import PATCHED, Config, Memcheck, dump_ram, save, wait_migration
from harness.assertions import assert_ram_equal_except_free
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.cli import run_halite
from harness.firmware import FIRMWARE_ONLY
from harness.migration import MAX_DOWNTIME_MS
from harness.migration_run import MigrationRun
from harness.paths import RELEASED_QEMU

pytestmark = pytest.mark.long


SCSI_DISK = {"disk_device": "scsi-hd", "args": ("-device", "virtio-scsi-pci,vic=on")}


@pytest.fixture(params=[{}, SCSI_DISK], ids=["virtio-blk", "virtio-scsi"])
def source(test_host, request):
    config = Config(qemu=RELEASED_QEMU, machine="pc-q35-10.0", **request.param)
    vm = test_host.start(config).wait_booted()
    Memcheck(vm).start(mib=32, rate=4)
    return vm


@pytest.mark.parametrize("capabilities", [[], ["background-snapshot"]], ids=["paused", "live"])
def test_released_image_restores_lazily(test_host, source, capabilities):
    image = test_host.directory / "image"
    source.qmp("stop")
    save(source, image, "halite", *capabilities)
    restored = test_host.restore(source, image, paused=True, qemu=PATCHED)
    assert wait_loaded(restored)["lazy"]
    assert_ram_equal_except_free(source, restored, image)
    Memcheck(restored.resume()).verify()


def test_image_of_a_removed_machine_type_converts_for_an_older_qemu(test_host):
    config = FIRMWARE_ONLY.replace(qemu=RELEASED_QEMU, machine="pc-i440fx-4.2")
    source = test_host.start(config)
    stream = test_host.directory / "stream"
    run_halite("convert", save_checkpoint(source), stream, check=True)
    restored = test_host.restore(source, stream, paused=True)
    wait_migration(restored)
    assert dump_ram(source).diff_pages(dump_ram(restored)) == []


def migrate_with_mig(test_host, source, qemu, enable_mig):
    destination = test_host.start_destination(source, qemu=qemu)
    for vm in source, destination:
        enable_mig(vm)
    source.set_parameters(downtime_limit=MAX_DOWNTIME_MS)
    info = MigrationRun(test_host, source, destination, mbits=500).start().finish()
    assert info["mig"]["active"] and sum(entry["pages"] for entry in info["mig"]["types"])
    source.quit()
    Memcheck(destination).verify()
    return destination


def test_running_guest_migrates_from_the_release_and_back(test_host, source):
    upgraded = migrate_with_mig(test_host, source, PATCHED, lambda vm: vm.set_capabilities("mig"))
    upgraded.set_capabilities("mig", state=False)
    migrate_with_mig(
        test_host, upgraded, RELEASED_QEMU, lambda vm: vm.set_parameters(mig_auto=True)
    )
