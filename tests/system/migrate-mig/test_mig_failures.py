"""An invalid MiG migration is rejected, and a failed one leaves the source intact."""

import os
import socket

import pytest
from mig_checks import (
    assert_retry_succeeds,
    assert_source_runs,
    migrate_and_compare_ram,
    wait_failure_message,
    wait_sent,
)

from harness import (
    PATCHED,
    STOCK,
    Memcheck,
    MigrationError,
    QmpError,
    dump_ram,
    save,
    wait_migration,
)
from harness.firmware import FIRMWARE_ONLY
from harness.migration import MAX_DOWNTIME_MS, wait_migration_status
from harness.migration_run import MigrationRun, get_mig_page_counts, start_mig_destination
from harness.qtest import Qtest
from harness.units import MIB


@pytest.mark.kvm
def test_disconnect_leaves_the_source_running(memcheck_guest, test_host):
    source = memcheck_guest()
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source), mbits=100
    ).start()
    wait_sent(migration, 3 * MIB)
    migration.relay.disconnect()
    with pytest.raises(MigrationError, match=r"(?i)socket|channel|input/output"):
        wait_migration(source)
    assert "the MiG stream ends early" in wait_failure_message(migration.destination)
    assert_retry_succeeds(test_host, source)


def test_disconnect_at_switchover_resumes_the_source(memcheck_guest, test_host):
    source = memcheck_guest()
    destination = start_mig_destination(test_host, source)
    source.set_capabilities("pause-before-switchover")
    migration = MigrationRun(test_host, source, destination).start()
    wait_migration_status(source, "pre-switchover")
    migration.relay.disconnect()
    source.qmp("migrate-continue", state="pre-switchover")
    with pytest.raises(MigrationError):
        wait_migration(source)
    assert "the MiG stream ends early" in wait_failure_message(migration.destination)
    source.set_capabilities("pause-before-switchover", state=False)
    assert_retry_succeeds(test_host, source)


def test_cancel_at_any_stage(memcheck_guest, test_host):
    source = memcheck_guest()
    for sent in 0, 1000, 3 * MIB:
        migration = MigrationRun(
            test_host, source, start_mig_destination(test_host, source), 100, round_trip_time=0.1
        ).start()
        wait_sent(migration, sent)
        source.qmp("migrate_cancel")
        with pytest.raises(MigrationError):
            wait_migration(source)
        assert source.qmp("query-migrate")["status"] == "cancelled"
        wait_failure_message(migration.destination)
    assert_retry_succeeds(test_host, source)


def test_corrupt_stream_is_detected(memcheck_guest, test_host):
    source = memcheck_guest()
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source))
    migration.relay.forward.corrupt_offset = 2 * MIB
    # The source may find the connection closed before it has read the reason.
    with pytest.raises(MigrationError, match=r"reports: the MiG stream is damaged|Channel|socket"):
        migration.start().finish()
    assert "the MiG stream is damaged" in wait_failure_message(migration.destination)
    assert_retry_succeeds(test_host, source)


@pytest.mark.parametrize("qemu", [STOCK, PATCHED], ids=["stock", "not-set"])
def test_peer_without_mig(memcheck_guest, test_host, qemu):
    source = memcheck_guest()
    source.set_capabilities("mig")
    with pytest.raises(MigrationError, match="a destination that does not have it on"):
        MigrationRun(
            test_host, source, test_host.start_destination(source, qemu=qemu)
        ).start().finish()
    assert_source_runs(source)

    # mig-auto falls back to stock migration.
    source.set_capabilities("mig", state=False)
    source.set_parameters(mig_auto=True, downtime_limit=MAX_DOWNTIME_MS)
    destination = test_host.start_destination(source, paused=True, qemu=qemu)
    info = MigrationRun(test_host, source, destination).start().finish()["mig"]
    assert not info["active"] and "a destination" in info["reason"]
    assert info["reason"] in source.read_stderr()
    assert dump_ram(source).diff_pages(dump_ram(destination)) == []
    Memcheck(destination.resume()).verify()


def test_peer_that_is_not_qemu(test_host):
    source = test_host.start(FIRMWARE_ONLY)
    source.set_capabilities("mig")
    local_socket, qemu_socket = socket.socketpair()
    with local_socket, qemu_socket:
        source.qmp("migrate", uri=source.send_fd("peer", qemu_socket.fileno()))
        local_socket.recv(1)
        local_socket.shutdown(socket.SHUT_WR)
        with pytest.raises(MigrationError):
            wait_migration(source)
    assert source.get_status() == "running"


def test_quit_during_migration(memcheck_guest, test_host):
    source = memcheck_guest()
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source), mbits=100
    ).start()
    wait_sent(migration, 100_000)
    assert migration.destination.quit() == 0
    with pytest.raises(MigrationError):
        wait_migration(source)
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source), mbits=100
    ).start()
    wait_sent(migration, 1000)
    assert source.quit() == 0


@pytest.mark.parametrize(
    "capability", ["postcopy-ram", "mapped-ram", "halite", "background-snapshot"]
)
def test_incompatible_capability_is_rejected(test_host, capability):
    with pytest.raises(QmpError, match=f"'mig' is not compatible with '{capability}'"):
        test_host.start(FIRMWARE_ONLY).set_capabilities("mig", capability)


def test_bad_parameters_are_rejected(test_host):
    vm = test_host.start(FIRMWARE_ONLY)
    for name, value in ("mig-history-size", MIB), ("mig-level", 99), ("mig-without", "free,x"):
        with pytest.raises(QmpError, match=name):
            vm.qmp("migrate-set-parameters", {name: value})
    vm.set_parameters(mig_without=" Free, delta\n")
    assert vm.hmp("migrate_set_parameter mig-history-size 32M") == ""
    assert f"mig-history-size: {32 * MIB}\n" in vm.hmp("info migrate_parameters")


def test_mig_never_writes_to_a_file_or_a_pipe(test_host):
    source = test_host.start(FIRMWARE_ONLY)
    source.set_capabilities("mig")
    path = test_host.directory / "state"
    read_fd, write_fd = os.pipe()
    for uri in f"file:{path}", f"exec:cat >{path}", source.send_fd("pipe", write_fd):
        with pytest.raises(QmpError, match="'mig' does not work with a file, a pipe or a tunnel"):
            source.qmp("migrate", uri=uri)
    os.close(write_fd)
    with open(read_fd, "rb") as pipe:
        assert not pipe.read() and not path.exists()
    assert source.get_status() == "running"


@pytest.mark.parametrize("uri", ["file:{}", "exec:cat >{}"], ids=["file", "tunnel"])
def test_mig_auto_falls_back_for_a_save(memcheck_guest, test_host, uri):
    source = memcheck_guest()
    source.set_parameters(mig_auto=True)
    source.qmp("stop")
    assert (
        "a file, a pipe" in save(source, uri.format(test_host.directory / "state"))["mig"]["reason"]
    )
    assert "mig: off (" in source.hmp("info migrate")
    Memcheck(test_host.restore(source, test_host.directory / "state", qemu=STOCK).resume()).verify()


def test_mig_auto_falls_back_for_postcopy_only_while_it_is_enabled(memcheck_guest, test_host):
    source = memcheck_guest()
    auto = ("-global", "migration.mig-auto=on")
    source.set_parameters(mig_auto=True)
    second = test_host.start_destination(source, args=auto)
    for vm in source, second:
        vm.set_capabilities("postcopy-ram")
    migration = MigrationRun(test_host, source, second).start(max_bandwidth=10 * MIB)
    source.qmp("migrate-start-postcopy")
    assert "postcopy-ram" in migration.finish()["mig"]["reason"]

    second.set_capabilities("postcopy-ram", state=False)
    second.set_parameters(downtime_limit=MAX_DOWNTIME_MS)
    third = test_host.start_destination(second)
    assert MigrationRun(test_host, second, third).start().finish()["mig"]["active"]
    Memcheck(third.resume()).verify()


def test_savevm_does_not_use_mig(memcheck_guest):
    vm = memcheck_guest()
    vm.set_capabilities("mig")
    assert vm.hmp("savevm one") == ""
    assert "mig" not in vm.qmp("query-migrate")
    vm.set_capabilities("mig", state=False)
    assert vm.hmp("loadvm one") == ""
    Memcheck(vm).verify()


def test_unreadable_free_lists_at_switchover_resume_the_source(guest, test_host):
    source = guest()
    source.run("head -c 96M /dev/urandom >/dev/shm/noise && rm /dev/shm/noise")
    Memcheck(source).start(mib=2, threads=1, rate=1)
    Memcheck(source).run_command("pause")
    note = source.run("cut -d ' ' -f 1 /sys/kernel/vmcoreinfo").strip()
    qtest = Qtest(test_host, source)
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source), mbits=40)
    source.set_capabilities("pause-before-switchover")
    source.set_parameters(downtime_limit=1000)
    migration.start()
    wait_migration_status(source, "pre-switchover")

    (header,) = qtest.send(f"readq {note}")
    qtest.send(f"writeq {note} 0")
    source.qmp("migrate-continue", state="pre-switchover")
    with pytest.raises(MigrationError, match=r"free pages are no longer known.*vmcoreinfo"):
        migration.finish()
    assert_source_runs(source)

    qtest.send(f"writeq {note} {header}")
    source.set_capabilities("pause-before-switchover", state=False)
    migration, info = migrate_and_compare_ram(test_host, source)
    assert get_mig_page_counts(info)["free"] == 0
    Memcheck(migration.destination.resume()).verify()
