"""No link, parameter or monitor command makes a migration with MiG hang or crash."""

import socket
import threading
import time

import pytest
from mig_checks import (
    assert_source_runs,
    build_preload,
    create_random_data_loader,
    enable_tls,
    finish_and_compare_ram,
    wait_failure_message,
    wait_sent,
)

from harness import Memcheck, MigrationError, QmpError, wait_migration
from harness.accel import SLOWDOWN
from harness.firmware import FIRMWARE_ONLY
from harness.migration import wait_migration_status
from harness.migration_run import MigrationRun, start_mig_destination
from harness.units import MIB
from harness.wait import TIMEOUT

SILENCE_TIMEOUT = 30  # seconds, as in docs/mig.md


def test_multifd_survives_a_nat_that_drops_idle_connections(test_host):
    source = test_host.start(FIRMWARE_ONLY.replace(args=create_random_data_loader(test_host)))
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source, "multifd"))
    migration.relay.idle_timeout = 4 * SLOWDOWN
    migration.start(max_bandwidth=MIB // 16)
    time.sleep(migration.relay.idle_timeout + 1)
    assert source.qmp("query-migrate")["status"] == "active"
    source.set_parameters(max_bandwidth=128 * MIB)
    finish_and_compare_ram(migration)


def start_until_switchover(test_host, source, round_trip_time=0):
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source), round_trip_time=round_trip_time
    )
    source.set_capabilities("pause-before-switchover")
    migration.start()
    wait_migration_status(source, "pre-switchover")
    return migration


@pytest.mark.slow
def test_peer_timeout_at_switchover_resumes_the_source(test_host):
    source = test_host.start(FIRMWARE_ONLY)
    migration = start_until_switchover(test_host, source)
    migration.relay.is_silent = True
    start_time = time.monotonic()
    source.qmp("migrate-continue", state="pre-switchover")
    source.wait_event("RESUME", timeout=SILENCE_TIMEOUT + 10)
    assert time.monotonic() - start_time >= SILENCE_TIMEOUT
    with pytest.raises(MigrationError, match=r"^The destination has been silent for 30 seconds"):
        wait_migration(source)


@pytest.mark.long
def test_peer_timeout_after_end_of_stream_leaves_the_source_paused(test_host):
    """Resuming it would run the guest on both hosts."""
    source = test_host.start(FIRMWARE_ONLY)
    migration = start_until_switchover(test_host, source, round_trip_time=2)
    # The first reply arrives after 2 s, and the end of the stream leaves at once.
    threading.Timer(2.5, setattr, (migration.relay, "is_silent", True)).start()
    source.qmp("migrate-continue", state="pre-switchover")
    wait_migration(migration.destination)
    with pytest.raises(MigrationError, match=r"stays paused.*silent for 30 seconds"):
        wait_migration(source, timeout=SILENCE_TIMEOUT + 10)
    time.sleep(0.5)
    assert source.get_status() == "paused"


@pytest.mark.parametrize(
    "parameters",
    [{"downtime_limit": 0}, {"avail_switchover_bandwidth": 1}],
    ids=["downtime-limit", "bandwidth"],
)
def test_threshold_of_zero_still_switches_over(test_host, parameters):
    source = test_host.start(FIRMWARE_ONLY)
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source))
    source.set_parameters(**parameters)
    finish_and_compare_ram(migration.start())


def test_tls_key_update(test_host):
    rekey_file = test_host.directory / "rekeyed"
    prefix = build_preload("rekey", test_host.directory, REKEY_FILE=rekey_file)
    source = test_host.start(
        FIRMWARE_ONLY.replace(prefix=prefix, args=create_random_data_loader(test_host))
    )
    destination = start_mig_destination(test_host, source)
    enable_tls(test_host, source, destination)
    finish_and_compare_ram(MigrationRun(test_host, source, destination).start())
    assert rekey_file.exists()


def run_snapshot_job(vm, command):
    """Return the job's error, or None."""
    vm.qmp(command, job_id="job", tag="one", vmstate="overlay", devices=["overlay"])
    vm.wait_event("JOB_STATUS_CHANGE", status="concluded")
    (job,) = vm.qmp("query-jobs")
    vm.qmp("job-dismiss", id="job")
    return job.get("error")


def test_snapshots_with_multifd_are_rejected(memcheck_guest):
    vm = memcheck_guest()
    assert vm.hmp("savevm one") == ""
    vm.set_capabilities("mig", "multifd")
    for command in "savevm one", "loadvm one":
        assert "capability 'multifd'" in vm.hmp(command)
    for command in "snapshot-save", "snapshot-load":
        assert "capability 'multifd'" in run_snapshot_job(vm, command)
    vm.set_capabilities("multifd", state=False)
    assert vm.hmp("loadvm one") == ""
    Memcheck(vm.resume()).verify()


def test_conflicting_commands_are_rejected_during_a_migration(memcheck_guest, test_host):
    source = memcheck_guest()
    assert source.hmp("savevm one") == ""
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source)).start(
        max_bandwidth=MIB
    )
    wait_sent(migration, 100_000)
    assert "migration process in progress" in source.hmp("loadvm one")
    source.qmp("cont")
    source.qmp("migrate_cancel")
    wait_migration_status(source, "cancelled")
    wait_failure_message(migration.destination)
    assert_source_runs(source)

    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source, "multifd")
    ).start(max_bandwidth=MIB)
    wait_sent(migration, 100_000)
    for vm in source, migration.destination:
        with pytest.raises(QmpError, match="'multifd-channels' cannot change"):
            vm.set_parameters(multifd_channels=16)
    source.set_parameters(max_bandwidth=128 * MIB, mig_level=7, mig_history_size=16 * MIB)
    finish_and_compare_ram(migration)
    Memcheck(migration.destination.resume()).verify()


@pytest.mark.parametrize("stage", ["connect", "handshake"])
def test_cancel_while_connecting_allows_an_immediate_retry(test_host, stage):
    source = test_host.start(FIRMWARE_ONLY)
    destination = start_mig_destination(test_host, source)
    if stage == "handshake":
        enable_tls(test_host, source, destination)
    path = str(test_host.directory / "silent")
    listener = test_host.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(path)
    listener.listen(0)
    listener.settimeout(TIMEOUT)
    if stage == "connect":
        # This fills the backlog, so that QEMU's connect() blocks.
        test_host.enter_context(socket.socket(socket.AF_UNIX)).connect(path)
    source.qmp("migrate", uri=f"unix:{path}")
    if stage == "handshake":
        connection = test_host.enter_context(listener.accept()[0])
        connection.settimeout(TIMEOUT)
        assert connection.recv(1 << 16)

    source.qmp("migrate_cancel")
    assert source.qmp("query-migrate")["status"] == "cancelled"
    source.set_capabilities("pause-before-switchover")
    migration = MigrationRun(test_host, source, destination).start()
    wait_migration_status(source, "pre-switchover")

    # The first connection ends without data, and does not affect the second migration.
    if stage == "connect":
        listener.accept()[0].close()
        connection = test_host.enter_context(listener.accept()[0])
        connection.settimeout(TIMEOUT)
    assert connection.recv(1) == b""
    source.qmp("migrate-continue", state="pre-switchover")
    finish_and_compare_ram(migration)
