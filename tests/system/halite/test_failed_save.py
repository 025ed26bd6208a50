"""An invalid save request is rejected, and a failed save leaves the guest intact."""

import select

import pytest

from harness import Config, MigrationError, QmpError, dump_ram, save, wait_for, wait_migration
from harness.assertions import assert_recovers_from_failed_save
from harness.checkpoint import open_stalled_pipe, wait_loaded
from harness.cli import get_image_info, run_halite
from harness.file_faults import create_small_tmpfs_prefix
from harness.migration import wait_migration_status


def save_to_stalled_pipe(vm):
    """Start a save to a pipe, and return the read end once data is available."""
    uri, pipe = open_stalled_pipe(vm)
    vm.set_capabilities("halite")
    vm.qmp("migrate", uri=uri)
    assert select.select([pipe], [], [], 60)[0]
    info = vm.qmp("query-halite")
    assert info["status"] == "saving" and 0 < info["remaining"] < info["total"]
    assert vm.qmp("query-migrate")["ram"]["remaining"] > 0
    return pipe


def test_full_disk(memcheck_guest, test_host):
    mount_point = test_host.directory / "small"
    vm = memcheck_guest(prefix=create_small_tmpfs_prefix(mount_point))
    with pytest.raises(MigrationError, match="No space left on device"):
        save(vm, mount_point / "image", "halite")
    assert_recovers_from_failed_save(vm)


def test_closed_pipe(memcheck_guest):
    vm = memcheck_guest()
    save_to_stalled_pipe(vm).close()
    with pytest.raises(MigrationError, match="Broken pipe"):
        wait_migration(vm)
    assert_recovers_from_failed_save(vm)


def test_cancel_with_a_stalled_pipe(memcheck_guest):
    vm = memcheck_guest()
    with save_to_stalled_pipe(vm):
        vm.qmp("migrate_cancel")
        wait_migration_status(vm, "cancelled")
    assert_recovers_from_failed_save(vm)


def test_cancel_with_a_stalled_command(memcheck_guest):
    vm = memcheck_guest()
    vm.set_capabilities("halite")
    vm.qmp("migrate", uri="exec:exec sleep 1000")
    wait_for(lambda: vm.qmp("query-halite")["status"] == "saving", "the save")
    vm.qmp("migrate_cancel")
    assert_recovers_from_failed_save(vm)


def test_command_that_fails_after_the_last_byte(memcheck_guest):
    vm = memcheck_guest()
    with pytest.raises(MigrationError, match="ended with status 7"):
        save(vm, "exec:cat >/dev/null; exit 7", "halite")
    assert_recovers_from_failed_save(vm)


def test_cancel_while_tracing(memcheck_guest, test_host):
    vm = memcheck_guest()
    vm.set_capabilities("halite")
    vm.set_parameters(halite_trace_time=60_000, halite_buffer_size=1 << 30)
    vm.qmp("migrate", uri=f"file:{test_host.directory}/image")
    wait_for(lambda: vm.qmp("query-halite")["traced-faults"] > 100, "the trace")
    vm.qmp("migrate_cancel")
    assert_recovers_from_failed_save(vm)


def test_quit_with_a_stalled_pipe(memcheck_guest):
    vm = memcheck_guest()
    with save_to_stalled_pipe(vm):
        assert vm.quit() == 0


def test_event_that_a_device_writes_during_the_save_is_in_the_image(guest, test_host):
    source = guest(vmcoreinfo=False, disk_device="scsi-hd", args=["-device", "virtio-scsi-pci"])
    source.qmp("stop")
    with save_to_stalled_pipe(source) as pipe:
        source.qmp("block_resize", device="root", size=8 << 30)
        (test_host.directory / "image").write_bytes(pipe.read())
    wait_migration(source)
    assert get_image_info(test_host.directory / "image")["pages"]["late"] > 0

    run_halite("convert", test_host.directory / "image", test_host.directory / "stream", check=True)
    run_halite(
        "repack", test_host.directory / "image", test_host.directory / "repacked", check=True
    )
    before = dump_ram(source)
    for name in "image", "stream", "repacked":
        restored = test_host.restore(source, test_host.directory / name, paused=True)
        wait_migration(restored)
        assert before.diff_pages(dump_ram(restored)) == []


def test_reset_during_the_save(guest, test_host):
    source = guest()
    with save_to_stalled_pipe(source) as pipe:
        source.qmp("system_reset")
        source.wait_event("RESET")
        (test_host.directory / "image").write_bytes(pipe.read())
    wait_migration(source)
    restored = test_host.restore(source, test_host.directory / "image")
    wait_loaded(restored)
    restored.resume().wait_http_ready()


@pytest.mark.parametrize("capability", ["multifd", "mapped-ram", "postcopy-ram", "dirty-bitmaps"])
def test_conflicting_capabilities_are_rejected(test_host, capability):
    vm = test_host.start(Config(guest=None))
    with pytest.raises(QmpError, match=f"'halite' is not compatible with '{capability}'"):
        vm.set_capabilities("halite", capability)


def test_invalid_requests_are_rejected_before_the_target_is_opened(test_host):
    vm = test_host.start(Config(guest=None))
    existing_file = test_host.directory / "old"
    existing_file.write_text("original")
    with pytest.raises(QmpError, match="switch it off to migrate"):
        save(vm, f"unix:{test_host.directory}/peer", "halite")
    vm.set_parameters(halite_codec="zlib", halite_level=10)
    with pytest.raises(QmpError, match="'halite-level': zlib has levels 1 to 9, not 10"):
        save(vm, existing_file, "halite")
    assert existing_file.read_text() == "original"
    vm.set_parameters(halite_level=1, halite_buffer_size=4096)
    with pytest.raises(QmpError, match="'halite-buffer-size' must be 0, or at least 16 MiB"):
        save(vm, existing_file, "halite")
    assert vm.get_status() == "running"
