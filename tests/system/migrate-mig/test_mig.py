"""Live migration with MiG transfers RAM correctly, using the cheapest encodings."""

import time

import pytest
from marks import mark_cases
from mig_checks import (
    build_preload,
    create_random_data_loader,
    enable_reference_search,
    enable_tls,
    finish_and_compare_ram,
    migrate_and_compare_ram,
)

from harness import Config, Memcheck, dump_ram, migrate, save, wait_for
from harness.accel import NESTED, SLOWDOWN
from harness.migration import MAX_DOWNTIME_MS, UNLIMITED_BANDWIDTH
from harness.migration_run import MigrationRun, get_mig_page_counts, start_mig_destination
from harness.units import MIB, PAGES_PER_MIB
from harness.workloads import READ_FILES, start_random_updates

ALLOCATION_WORKLOAD = "memcheck start -m 8 -t 1 -a 32 -f 16"
FREE_RANDOM_DATA = "head -c 64M /dev/urandom >/dev/shm/noise && rm /dev/shm/noise"


@pytest.mark.parametrize("capabilities", [[], ["multifd"]], ids=["plain", "multifd"])
def test_guest_under_load_migrates(memcheck_guest, test_host, capabilities):
    source = memcheck_guest()
    migration, info = migrate_and_compare_ram(test_host, source, *capabilities)
    Memcheck(migration.destination.resume()).verify()

    pages = get_mig_page_counts(info)
    assert {"zero", "duplicate", "plain"} <= {kind for kind in pages if pages[kind]}
    size = sum(entry["bytes"] for entry in info["mig"]["types"])
    assert 0.95 * migration.relay.forward.bytes < size < migration.relay.forward.bytes
    assert f"mig plain: {pages['plain']} pages" in source.hmp("info migrate")


def migrate_in_rounds(test_host, source):
    """Start a migration, and allow switchover only after four dirty bitmap syncs."""
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source), mbits=600)
    source.set_parameters(downtime_limit=1)
    migration.start()
    wait_for(
        lambda: source.qmp("query-migrate").get("ram", {}).get("dirty-sync-count", 0) >= 4,
        "four rounds",
    )
    source.set_parameters(downtime_limit=MAX_DOWNTIME_MS)
    return migration


@pytest.mark.parametrize("kernel", mark_cases(["small", "small-6.12"], slow=["small-6.12"]))
def test_no_page_in_use_is_lost_while_the_guest_allocates_and_frees(guest, test_host, kernel):
    """init_on_free=1 zeroes each freed page, so any page that differs was in use."""
    source = guest("memcheck start -m 16 -t 2 -a 32 -f 16", guest=kernel, append="init_on_free=1")
    migration = migrate_in_rounds(test_host, source)
    assert "free-pages-reason" not in migration.finish()["mig"]
    assert dump_ram(source).diff_pages(dump_ram(migration.destination)) == []
    Memcheck(migration.destination.resume()).verify()


@pytest.mark.kvm
def test_guest_that_reuses_skipped_pages_migrates(guest, test_host):
    source = guest()
    source.run(f"{FREE_RANDOM_DATA} && {ALLOCATION_WORKLOAD}")
    migration = migrate_in_rounds(test_host, source)
    assert get_mig_page_counts(finish_and_compare_ram(migration))["free"]
    Memcheck(migration.destination.resume()).verify()


@pytest.mark.parametrize("kernel", mark_cases(["small", "small-6.12"], slow=["small-6.12"]))
def test_free_pages_are_not_sent(guest, test_host, kernel):
    source = guest(guest=kernel)
    source.run(FREE_RANDOM_DATA)
    migration, info = migrate_and_compare_ram(test_host, source)
    assert get_mig_page_counts(info)["free"] > 48 * PAGES_PER_MIB
    assert migration.relay.bytes < 40 * MIB
    assert migration.destination.resume().http_get()


@pytest.mark.slow
def test_without_vmcoreinfo_balloon_hints_and_disk_references_are_used(guest, test_host):
    source = guest(
        vmcoreinfo=False,
        append="init_on_alloc=0",  # otherwise the balloon zeroes the pages that it hints
        balloon="virtio-balloon-pci,free-page-hint=on,iothread=hints",
        args=("-object", "iothread,id=hints"),
    )
    source.run(f"{READ_FILES}; {FREE_RANDOM_DATA}")
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source), mbits=200
    ).start()
    info = finish_and_compare_ram(migration, balloon_hints=True)
    assert "vmcoreinfo" in info["mig"]["free-pages-reason"]
    assert get_mig_page_counts(info)["free"] > 32 * PAGES_PER_MIB
    assert get_mig_page_counts(info)["base-disk"] > 8 * PAGES_PER_MIB
    assert migration.relay.bytes < 60 * MIB
    assert migration.destination.resume().http_get()


def test_migration_over_tls(memcheck_guest, test_host):
    source = memcheck_guest()
    destination = start_mig_destination(test_host, source, "multifd")
    enable_tls(test_host, source, destination)
    enable_reference_search(source)
    assert get_mig_page_counts(
        finish_and_compare_ram(MigrationRun(test_host, source, destination).start())
    )["base-disk"]
    Memcheck(destination.resume()).verify()


def test_auto_converge_throttles_a_dirty_rate_above_the_link_rate(guest, test_host):
    source = guest()
    Memcheck(source).start(mib=16, threads=1)
    source.set_parameters(cpu_throttle_initial=90, cpu_throttle_increment=9)
    destination = start_mig_destination(test_host, source, "auto-converge")
    source.set_parameters(downtime_limit=100)
    migration = MigrationRun(test_host, source, destination, mbits=160).start()
    wait_for(lambda: source.qmp("query-migrate").get("cpu-throttle-percentage"), "the throttle")
    source.set_parameters(downtime_limit=MAX_DOWNTIME_MS)
    finish_and_compare_ram(migration)
    Memcheck(destination.resume()).verify()


def test_switchover_estimate_uses_the_size_of_deltas(guest, test_host):
    source = guest()
    start_random_updates(source, mib=16, rate=20000)
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source), mbits=200)
    source.set_capabilities("pause-before-switchover")
    source.set_parameters(downtime_limit=1, avail_switchover_bandwidth=2000)
    migration.start()

    def query_migrate():
        return source.qmp("query-migrate")

    wait_for(
        lambda: "mig" in query_migrate() and get_mig_page_counts(query_migrate())["delta"] > 20000,
        "deltas",
    )
    delta = next(entry for entry in query_migrate()["mig"]["types"] if entry["type"] == "delta")
    assert delta["bytes"] < 1024 * delta["pages"]

    # While the link stalls, the guest dirties more pages than fit into the downtime.
    migration.relay.round_trip_time = 40 if NESTED else 3
    time.sleep(5 if NESTED else 0.5)
    source.set_parameters(downtime_limit=1000, avail_switchover_bandwidth=8 * MIB)
    migration.relay.round_trip_time = 0
    wait_for(lambda: query_migrate()["status"] == "pre-switchover", "the switchover")
    assert query_migrate()["ram"]["remaining"] > 8 * MIB
    source.qmp("migrate-continue", state="pre-switchover")
    finish_and_compare_ram(migration)


def test_smaller_history_setting_bounds_both_ends(guest, test_host):
    source = guest()
    source.run("head -c 100M /dev/urandom >/dev/shm/noise")
    destination = start_mig_destination(test_host, source)
    destination.set_parameters(mig_history_size=16 * MIB)
    assert (
        finish_and_compare_ram(MigrationRun(test_host, source, destination).start())["mig"][
            "history-size"
        ]
        == 16 * MIB
    )


def test_compression_level_adapts_to_the_link_rate(guest, test_host):
    source = guest()
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source), mbits=20 / SLOWDOWN
    ).start()
    wait_for(lambda: get_mig_level(source) >= 4, "LZMA on a slow link")
    migration.relay.mbits = None
    finish_and_compare_ram(migration)

    source = guest()
    source.run("head -c 64M /dev/urandom >/dev/shm/noise")
    source.qmp("stop")
    info = migrate(source, test_host.start_destination(source), "mig")
    assert info["mig"]["level"] <= 2


def get_mig_level(vm):
    return vm.qmp("query-migrate").get("mig", {}).get("level", 0)


def test_max_bandwidth_is_enforced(guest, test_host):
    source = guest()
    migration = MigrationRun(test_host, source, start_mig_destination(test_host, source)).start(
        max_bandwidth=10 * MIB
    )
    info = finish_and_compare_ram(migration)
    assert migration.relay.bytes / (info["total-time"] / 1000) < 12.5 * MIB
    assert info["mig"]["history-size"] < 65 * MIB


def test_mig_auto_is_used_on_a_slow_link(memcheck_guest, test_host):
    source = memcheck_guest()
    destination = test_host.start_destination(source, paused=True)
    for vm in source, destination:
        vm.set_parameters(mig_auto=True, downtime_limit=MAX_DOWNTIME_MS)
    assert finish_and_compare_ram(
        MigrationRun(test_host, source, destination, mbits=800).start(UNLIMITED_BANDWIDTH)
    )["mig"]["active"]
    Memcheck(destination.resume()).verify()


def test_mig_auto_falls_back_on_a_fast_link(test_host):
    """The loopback rate depends on the host's load, so slow down QEMU's clock instead."""
    prefix = build_preload("clock", test_host.directory)
    source = test_host.start(
        Config(guest=None, prefix=prefix, args=create_random_data_loader(test_host))
    )
    destination = test_host.start_destination(source, paused=True)
    for vm in source, destination:
        vm.set_parameters(mig_auto=True, downtime_limit=MAX_DOWNTIME_MS)
    info = migrate(source, destination)["mig"]
    assert not info["active"] and "a link that is faster" in info["reason"]
    assert dump_ram(source).diff_pages(dump_ram(destination)) == []


def test_stock_bytes_match_a_stock_stream(guest, test_host):
    source = guest()
    source.run(FREE_RANDOM_DATA)
    source.qmp("stop")
    stock_bytes = save(source, test_host.directory / "stream")["ram"]["transferred"]
    source.qmp("cont")
    _, info = migrate_and_compare_ram(test_host, source)
    assert info["mig"]["stock-bytes"] == pytest.approx(stock_bytes, rel=0.05)
