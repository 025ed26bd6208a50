"""PostgreSQL stays consistent across a live checkpoint of RAM and disk under write load."""

import time

import pytest

from harness import Config, create_overlay, wait_migration
from harness.checkpoint import snapshot_disk, start_live_save

QUERY_BALANCES = """psql -Atc 'select (select sum(abalance) from pgbench_accounts),
    (select sum(bbalance) from pgbench_branches), (select sum(tbalance) from pgbench_tellers),
    (select sum(delta) from pgbench_history)'"""


def count_transactions(vm):
    return int(vm.run("psql -Atc 'select count(*) from pgbench_history'"))


def assert_database_consistent(vm):
    """Check the data on disk: restart the server with the guest's page cache dropped."""
    vm.run("pkill pgbench; pg_ctlcluster 15 main stop && sync && echo 3 >/proc/sys/vm/drop_caches")
    vm.run("pg_ctlcluster 15 main start")
    assert len(set(vm.run(QUERY_BALANCES).strip().split("|"))) == 1
    vm.run("/usr/lib/postgresql/15/bin/pg_amcheck --install-missing --schema=public", 600)
    assert "EXT4-fs error" not in vm.run("busybox dmesg")


@pytest.mark.long
@pytest.mark.timeout(900)
def test_memory_and_disk_snapshots_are_consistent(test_host):
    vm = test_host.start(Config(guest="server", memory=1024))
    vm.run("pgbench --no-vacuum --client=2 --time=3600 >/dev/null 2>&1 &", 300)
    time.sleep(5)
    before, frozen_disks = count_transactions(vm), []
    start_live_save(
        vm, f"file:{test_host.directory}/image", lambda: frozen_disks.append(snapshot_disk(vm))
    )
    wait_migration(vm)
    assert vm.qmp("query-halite")["live"]
    vm.run("psql -c checkpoint")
    assert count_transactions(vm) > before > 0
    assert_database_consistent(vm)
    vm.quit()

    disk = create_overlay(test_host.directory / "restored.qcow2", frozen_disks[0])
    restored = test_host.start(vm.config, incoming=f"file:{test_host.directory}/image", disk=disk)
    wait_migration(restored)
    resumed = count_transactions(restored)
    time.sleep(3)
    assert count_transactions(restored) > resumed >= before
    assert_database_consistent(restored)
