"""`-trace halite_*` reports the phases, from the libraries and from QEMU's side alike."""

import re

from harness.checkpoint import save_checkpoint, wait_loaded
from harness.firmware import FIRMWARE_ONLY
from harness.migration_run import MigrationRun, start_mig_destination

TRACED = FIRMWARE_ONLY.replace(args=["-trace", "halite_*", "-device", "virtio-scsi-pci,vic=on"])


def assert_traced_in_order(vm, *expected):
    events = iter(re.findall(r"\bhalite_(\w+) ", vm.read_stderr()))
    assert [name for name in expected if name not in events] == []


def test_save_and_restore(test_host):
    source = test_host.start(TRACED)
    restored = test_host.restore(source, save_checkpoint(source))
    wait_loaded(restored)
    assert_traced_in_order(
        source,
        "vic_configure",
        "save_begin",
        "budget_granted",
        "image_writer_start",
        "save_completed",
    )
    assert_traced_in_order(restored, "restore_start", "restore_lazy_start", "restore_install_end")


def test_mig_migration(test_host):
    source = test_host.start(TRACED)
    destination = start_mig_destination(test_host, source)
    MigrationRun(test_host, source, destination).start().finish()
    assert_traced_in_order(source, "mig_outgoing_start", "mig_switchover_commit")
    assert_traced_in_order(destination, "mig_incoming_begin", "mig_incoming_end")


def test_tracing_is_off_by_default(test_host):
    source = test_host.start(FIRMWARE_ONLY)
    save_checkpoint(source)
    assert source.read_stderr() == ""
