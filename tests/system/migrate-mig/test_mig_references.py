"""MiG's references: disks and images that are identical, missing or different at the peer."""

import shutil
import subprocess

import pytest
from marks import mark_cases
from mig_checks import enable_reference_search, finish_and_compare_ram, migrate_and_compare_ram

from harness import QEMU_IMG, Config, Memcheck, create_overlay
from harness.checkpoint import save_checkpoint
from harness.migration import wait_migration_status
from harness.migration_run import MigrationRun, get_mig_page_counts, start_mig_destination
from harness.save_file import RAW_HEADER
from harness.units import MIB, PAGES_PER_MIB
from harness.workloads import READ_FILES

WRITE_FILE = "head -c 24M /dev/urandom >/var/tmp/file && sync"
WRITE_TMPFS_FILE = "head -c 24M /dev/urandom >/dev/shm/file"


def test_destination_with_one_io_worker_does_not_deadlock(guest, test_host):
    """Its decoder's disk reads need that worker, so nothing may wait for the decoder there."""
    source = guest()
    source.run(READ_FILES)
    one_worker = ["-object", "main-loop,id=main,thread-pool-max=1"]
    _, info = migrate_and_compare_ram(test_host, source, args=one_worker)
    assert get_mig_page_counts(info)["base-disk"] > 0


def test_shared_writable_disk_is_used_as_a_reference(guest, test_host):
    source = guest()
    source.run(f"{READ_FILES}; {WRITE_FILE}")
    digest = source.run("md5sum /var/tmp/file")
    migration, info = migrate_and_compare_ram(test_host, source)
    assert get_mig_page_counts(info)["base-disk"] > 8 * PAGES_PER_MIB
    assert get_mig_page_counts(info)["writable-disk"] >= 23 * PAGES_PER_MIB
    assert migration.relay.bytes < 24 * MIB

    # Reads during the migration must not leave stale disk data cached at the destination.
    uncached = "echo 3 >/proc/sys/vm/drop_caches; md5sum /var/tmp/file"
    assert migration.destination.resume().run(uncached) == digest


def test_mirrored_disk_is_used_as_a_reference(guest, test_host):
    source = guest()
    source.run(WRITE_FILE)
    base = source.qmp("query-block")[0]["inserted"]["backing_file"]
    disk = create_overlay(test_host.directory / "mirror.qcow2", test_host.directory / base)
    destination = test_host.start(source.config, incoming="defer", paused=True, disk=disk)
    address = {"type": "unix", "path": str(test_host.directory / "nbd")}
    destination.qmp("nbd-server-start", addr={"type": "unix", "data": {"path": address["path"]}})
    destination.qmp("block-export-add", type="nbd", id="e", node_name="overlay", writable=True)
    source.qmp("blockdev-add", driver="nbd", node_name="far", server=address, export="overlay")
    source.qmp("blockdev-mirror", job_id="mirror", device="root", target="far", sync="top")
    source.wait_event("BLOCK_JOB_READY")
    Memcheck(source).start(mib=4, rate=4)

    enable_reference_search(source)
    destination.set_capabilities("mig")
    source.set_capabilities("mig", "pause-before-switchover")
    migration = MigrationRun(test_host, source, destination).start()
    wait_migration_status(source, "pre-switchover")
    source.qmp("block-job-cancel", device="mirror")
    source.wait_event("BLOCK_JOB_COMPLETED")
    source.qmp("migrate-continue", state="pre-switchover")
    assert (
        get_mig_page_counts(finish_and_compare_ram(migration))["writable-disk"]
        >= 23 * PAGES_PER_MIB
    )
    destination.qmp("nbd-server-stop")
    Memcheck(destination.resume()).verify()


@pytest.mark.parametrize("disk", mark_cases(["stale", "empty", "short"], slow=["empty", "short"]))
def test_mismatched_disk_falls_back_to_sending_pages(guest, test_host, disk):
    source = guest()
    other_disk = test_host.directory / "other.qcow2"
    size = source.qmp("query-block")[0]["inserted"]["image"]["virtual-size"]
    if disk == "stale":
        shutil.copyfile(source.disk, other_disk)
    else:
        size = size if disk == "empty" else MIB
        subprocess.run([QEMU_IMG, "create", "-q", "-f", "qcow2", other_disk, str(size)], check=True)
    source.run(f"{READ_FILES}; {WRITE_FILE}")
    destination = test_host.start(source.config, incoming="defer", paused=True, disk=other_disk)
    for vm in source, destination:
        vm.set_capabilities("mig")
        vm.set_parameters(mig_without="free")
    migration = MigrationRun(test_host, source, destination).start()
    info = finish_and_compare_ram(migration)
    assert info["mig"]["rejected-pages"] > 1000
    assert get_mig_page_counts(info)["free"] == 0


@pytest.mark.slow
def test_large_disk_is_scanned_only_where_the_guest_has_read(test_host):
    # An encrypted disk hides its holes: all of it is allocated, and reads as random data.
    disk = test_host.directory / "large"
    secret = ["--object", "secret,id=key,data=key"]
    options = ["-f", "luks", "-o", "key-secret=key,iter-time=1"]
    subprocess.run([QEMU_IMG, "create", "-q", *secret, *options, disk, "200G"], check=True)
    drive = f"if=none,id=large,format=luks,key-secret=key,read-only=on,file={disk}"
    device = "virtio-blk-pci,drive=large,addr=0x10"
    source = test_host.start(Config(args=(*secret, "-drive", drive, "-device", device)))
    # The page cache of a device lasts only while it is open.
    source.run("sleep 1000 </dev/vdb >/dev/null 2>&1 &")
    source.run(f"dd if=/dev/vdb of=/dev/null bs=1M skip={199 << 10} count=16")

    migration, info = migrate_and_compare_ram(test_host, source)
    assert get_mig_page_counts(info)["base-disk"] >= 16 * PAGES_PER_MIB
    assert 16 * MIB < info["mig"]["scanned-bytes"] < 1100 * MIB

    # The new source has read nothing from the disk, and still scans the right ranges.
    _, info = migrate_and_compare_ram(test_host, migration.destination.resume())
    assert get_mig_page_counts(info)["base-disk"] >= 16 * PAGES_PER_MIB


def start_guest_with_reference_image(guest, test_host):
    """Return a guest that has run since its checkpoint, and that image, in directory "source"."""
    source = guest()
    source.run(WRITE_TMPFS_FILE)
    (test_host.directory / "source").mkdir()
    (test_host.directory / "destination").mkdir()
    image = shutil.move(save_checkpoint(source), test_host.directory / "source/image")
    source.set_capabilities("halite", state=False)
    source.set_parameters(mig_references=str(test_host.directory / "source"))
    source.resume().run("ls -lR /etc >/dev/null")
    return source, image


def migrate_with_references(test_host, source, references, bandwidth=6 * MIB):
    """Unlike a relay's rate, max-bandwidth cannot be overestimated, which shortens the search."""
    destination = start_mig_destination(test_host, source)
    destination.set_parameters(mig_references=str(references))
    migration = MigrationRun(test_host, source, destination).start(bandwidth)
    return migration, finish_and_compare_ram(migration)


def test_reference_image_is_matched_under_any_name_and_in_a_libvirt_file(guest, test_host):
    source, image = start_guest_with_reference_image(guest, test_host)
    (test_host.directory / "destination/renamed").write_bytes(RAW_HEADER + image.read_bytes())
    (test_host.directory / "destination/notes.txt").write_text("not an image")
    migration, info = migrate_with_references(
        test_host, source, test_host.directory / "destination"
    )
    assert get_mig_page_counts(info)["image"] > 24 * PAGES_PER_MIB
    assert migration.relay.bytes < 2 * MIB
    assert migration.destination.resume().http_get()


def test_later_image_with_the_same_name_is_used_as_a_reference(guest, test_host):
    source, _ = start_guest_with_reference_image(guest, test_host)
    source.set_capabilities("halite")
    shutil.move(save_checkpoint(source), test_host.directory / "destination/image")
    source.set_capabilities("halite", state=False)
    migration, info = migrate_with_references(
        test_host, source.resume(), test_host.directory / "destination/image"
    )
    assert info["mig"]["rejected-pages"]
    assert migration.relay.bytes < 12 * MIB


@pytest.mark.parametrize("fault", ["missing", "damaged", "truncated"])
def test_invalid_reference_image_falls_back_to_sending_pages(guest, test_host, fault):
    source, image = start_guest_with_reference_image(guest, test_host)
    source.qmp("stop")  # its writes to the disk would cause rejections too
    data = bytearray(image.read_bytes())
    if fault == "damaged":
        data[len(data) // 2] ^= 1
    if fault != "missing":
        (test_host.directory / "destination/image").write_bytes(
            data if fault == "damaged" else data[:-100]
        )
    migration, info = migrate_with_references(
        test_host, source, test_host.directory / "destination/image", 24 * MIB
    )
    assert bool(info["mig"]["rejected-pages"]) == (fault != "missing")
    assert fault == "damaged" or "MiG cannot refer to" in migration.destination.read_stderr()
