"""MiG's reads of disks and images never delay or obstruct anything else."""

import os
import signal
import subprocess
import time

import pytest
from mig_checks import build_preload, create_random_data_loader, finish_and_compare_ram, wait_sent

from harness import QEMU_IMG, Config, wait_for
from harness.checkpoint import save_checkpoint
from harness.firmware import FIRMWARE_ONLY
from harness.migration import wait_migration_status
from harness.migration_run import MigrationRun, get_mig_page_counts, start_mig_destination
from harness.paths import get_guest_directory
from harness.units import MIB
from harness.workloads import READ_FILES

STORAGE_DAEMON = QEMU_IMG.with_name("qemu-storage-daemon")
SLOW_BANDWIDTH = 20_000  # bytes per second: the first round takes longer than any test


class StalledFile:
    """In a QEMU started with `prefix`, reads of `path` block after stall() is called."""

    def __init__(self, test_host, path):
        self.path = path
        self.prefix = build_preload("stall", test_host.directory, STALL_FILE=path)

    def stall(self):
        self.path.with_name(f"{self.path.name}.stall").touch()

    def is_read_blocked(self):
        return self.path.with_name(f"{self.path.name}.stalled").exists()


def create_medium(test_host, image_format="raw"):
    raw = test_host.directory / "random-data"
    raw.write_bytes(os.urandom(32 * MIB))
    medium = test_host.directory / "medium"
    subprocess.run([QEMU_IMG, "convert", "-O", image_format, raw, medium], check=True)
    return medium


def start_with_cdrom(test_host, driver_options, prefix=()):
    """Start a paused machine with incompressible RAM, and a CD-ROM that only MiG reads."""
    args = ["-blockdev", f"node-name=medium,read-only=on,{driver_options}"]
    args += ["-device", "virtio-scsi-pci", "-device", "scsi-cd,id=cd,drive=medium"]
    args += create_random_data_loader(test_host)
    vm = test_host.start(Config(guest=None, memory=64, args=args, prefix=prefix), paused=True)
    vm.set_parameters(mig_level=1)  # enables the disk scan at any link rate
    return vm


def finish_migration(migration):
    migration.source.set_parameters(max_bandwidth=128 * MIB)
    return finish_and_compare_ram(migration)


def cancel_migration(migration):
    migration.source.qmp("migrate_cancel")
    wait_migration_status(migration.source, "cancelled")


def quit_source(migration):
    assert migration.source.quit() == 0


def delete_medium(migration):
    migration.source.qmp("eject", id="cd", force=True)
    migration.source.qmp("blockdev-del", node_name="medium")
    finish_migration(migration)


def drain_all(migration):
    migration.source.qmp("stop")
    migration.source.qmp("blockdev-add", driver="raw", node_name="new", file={"driver": "null-co"})
    finish_migration(migration)


ACTIONS = [finish_migration, cancel_migration, quit_source, delete_medium, drain_all]


@pytest.mark.parametrize("image_format", ["raw", "qcow2"])
@pytest.mark.parametrize("action", ACTIONS)
def test_hung_file_blocks_nothing(test_host, image_format, action):
    medium = StalledFile(test_host, create_medium(test_host, image_format))
    options = f"driver={image_format},file.driver=file,file.filename={medium.path}"
    source = start_with_cdrom(test_host, options, medium.prefix)
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source))
    medium.stall()
    migration.start(SLOW_BANDWIDTH)
    wait_for(medium.is_read_blocked, "the disk scan to read the medium")
    action(migration)


@pytest.mark.parametrize("action", [finish_migration, cancel_migration])
def test_stopped_nbd_server_blocks_nothing(test_host, action):
    socket = test_host.directory / "nbd"
    command = [
        STORAGE_DAEMON,
        "--blockdev",
        f"file,node-name=cd,filename={create_medium(test_host)}",
    ]
    command += ["--nbd-server", f"addr.type=unix,addr.path={socket}"]
    command += ["--export", "nbd,id=cd,node-name=cd", "--pidfile", test_host.directory / "pid"]
    server = test_host.enter_context(subprocess.Popen(command))
    test_host.callback(server.kill)
    wait_for((test_host.directory / "pid").exists, "the NBD server")
    source = start_with_cdrom(
        test_host, f"driver=nbd,server.type=unix,server.path={socket},export=cd"
    )
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source))
    server.send_signal(signal.SIGSTOP)
    migration.start(SLOW_BANDWIDTH)
    wait_sent(migration, SLOW_BANDWIDTH)
    action(migration)


def test_hung_destination_disk_falls_back_to_sending_pages(guest, test_host):
    source = guest()
    source.run(READ_FILES)
    link = test_host.directory / "base"
    link.symlink_to(get_guest_directory("small") / "disk.img")
    base = StalledFile(test_host, link)
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source, prefix=base.prefix), mbits=400
    )
    base.stall()
    assert finish_and_compare_ram(migration.start())["mig"]["rejected-pages"]
    assert base.is_read_blocked()


def test_hung_image_blocks_neither_monitor(test_host):
    config = FIRMWARE_ONLY
    image = StalledFile(test_host, save_checkpoint(test_host.start(config)))
    source = test_host.start(config.replace(prefix=image.prefix))
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source))
    for vm in source, migration.destination:
        vm.set_parameters(mig_references=str(image.path))
    image.stall()
    migration.start()
    wait_for(image.is_read_blocked, "the destination to open the image")
    assert migration.destination.get_status() == "inmigrate"
    assert get_mig_page_counts(finish_and_compare_ram(migration))["image"] == 0
    for vm in source, migration.destination:
        assert "opening it takes more than" in vm.read_stderr()


@pytest.mark.parametrize("kind", ["device", "filter"])
def test_disk_scan_respects_io_throttling(test_host, kind):
    rate = 2 * MIB
    options = f"driver=file,filename={create_medium(test_host)}"
    source = start_with_cdrom(test_host, options)
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source))
    if kind == "device":
        unlimited = dict.fromkeys(["bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"], 0)
        source.qmp("block_set_io_throttle", {"id": "cd", "bps": rate, **unlimited})
    else:
        source.qmp("object-add", qom_type="throttle-group", id="group", limits={"bps-read": rate})
        node = {"driver": "throttle", "throttle-group": "group", "file": "medium"}
        source.qmp("blockdev-add", node, node_name="top", read_only=True)
        source.qmp("eject", id="cd", force=True)
        source.qmp("blockdev-insert-medium", id="cd", node_name="top")
    start_time = time.monotonic()
    migration.start(SLOW_BANDWIDTH)

    def get_scanned_bytes():
        return source.qmp("query-migrate").get("mig", {}).get("scanned-bytes", 0)

    wait_for(lambda: get_scanned_bytes() >= 2 * MIB, "the disk scan")
    time.sleep(0.3)
    assert get_scanned_bytes() <= (time.monotonic() - start_time + 0.25) * rate


def test_block_jobs_during_a_disk_scan(guest, test_host):
    source = guest()
    source.run(READ_FILES)
    unlimited = dict.fromkeys(["bps", "bps_wr", "iops", "iops_rd", "iops_wr"], 0)
    source.qmp("block_set_io_throttle", {"device": "root", "bps_rd": 8 * MIB, **unlimited})
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source)).start(MIB)
    wait_for(
        lambda: source.qmp("query-migrate").get("mig", {}).get("scanned-bytes"), "the disk scan"
    )

    snapshot = str(test_host.directory / "snapshot.qcow2")
    source.qmp("blockdev-snapshot-sync", device="root", snapshot_file=snapshot, format="qcow2")
    mirror = str(test_host.directory / "mirror.qcow2")
    source.qmp("drive-mirror", device="root", target=mirror, sync="top", format="qcow2")
    source.wait_event("BLOCK_JOB_READY")
    source.qmp("block-job-cancel", device="root")
    source.wait_event("BLOCK_JOB_COMPLETED")
    finish_migration(migration)
