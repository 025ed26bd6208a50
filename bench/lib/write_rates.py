"""The highest rate of writes at which a migration over a slow link still switches over."""

import dataclasses
import time
from collections.abc import Callable, Sequence

from harness import VM, Json, Template, TestHost, wait_for
from harness.migration_run import MigrationRun

from .guests import create_test_host
from .migration_runs import ROUND_TRIP_TIME, MigrationMethod, get_downtime
from .report import print_progress

MBITS = 10
DOWNTIME_LIMIT = 0.3
COMPLETED_EARLY = (
    -1.0
)  # downtime value for a migration that completed before switchover was allowed
SWITCHOVER_TIMEOUT = 5  # seconds on the slow link


@dataclasses.dataclass(frozen=True)
class WriteLoad:
    name: str
    template: Template
    start: Callable[[VM, int], object]
    rates: Sequence[int]  # ascending


def _query_migrate(migration: MigrationRun) -> Json:
    info: Json = migration.source.qmp("query-migrate")
    return info


def _has_ended(migration: MigrationRun) -> bool:
    return _query_migrate(migration)["status"] not in ("setup", "active")


def _get_round_count(migration: MigrationRun) -> int:
    return int(_query_migrate(migration).get("ram", {}).get("dirty-sync-count", 0))


def _start_iterating(
    test_host: TestHost, load: WriteLoad, method: MigrationMethod, rate: int
) -> MigrationRun:
    """Start a migration that cannot switch over, and fill its caches in three unshaped rounds.

    Stock still completes if a round finds no dirty page, which counts as a success.
    """
    source = method.start(test_host, load.template)
    load.start(source, rate)
    migration = MigrationRun(test_host, source, method.start_destination(test_host, source))
    source.set_parameters(downtime_limit=1, avail_switchover_bandwidth=2000)
    migration.start()
    wait_for(lambda: _has_ended(migration) or _get_round_count(migration) > 3, "three rounds")
    source.set_parameters(max_bandwidth=int(0.97 * MBITS * 1e6 / 8))
    time.sleep(0.3)  # for the sockets to empty
    migration.relay.mbits, migration.relay.round_trip_time = MBITS, ROUND_TRIP_TIME
    time.sleep(1)
    return migration


def _try_switchover(load: WriteLoad, method: MigrationMethod, rate: int) -> float | None:
    """Return the downtime in seconds, or None if there is no switchover in SWITCHOVER_TIMEOUT."""
    with create_test_host() as test_host:
        migration = _start_iterating(test_host, load, method, rate)
        if _has_ended(migration):
            migration.finish()
            return COMPLETED_EARLY
        migration.source.set_parameters(
            downtime_limit=int(DOWNTIME_LIMIT * 1000), avail_switchover_bandwidth=0
        )
        try:
            wait_for(lambda: _has_ended(migration), "the switchover", SWITCHOVER_TIMEOUT)
        except TimeoutError:
            return None
        migration.finish()
        return get_downtime(migration.source, migration.destination)


def measure_bytes_per_page(load: WriteLoad, method: MigrationMethod, rate: int) -> float:
    """Return the mean bytes sent for a page that is dirtied again."""
    with create_test_host() as test_host:
        migration = _start_iterating(test_host, load, method, rate)
        before = _query_migrate(migration)["ram"]
        time.sleep(2)
        after = _query_migrate(migration)["ram"]
    size, pages = (after[key] - before[key] for key in ("transferred", "normal"))
    return float(size / pages)


def find_highest_rate(load: WriteLoad, method: MigrationMethod) -> tuple[int, float | None]:
    """Bisect `load.rates`, and return the highest that passes and its downtime, or (0, None).

    Stock passes if it switches over.  MiG's downtime must also be within DOWNTIME_LIMIT.
    """
    best: tuple[int, float | None] = 0, None
    rates = load.rates
    while rates:
        middle = len(rates) // 2
        seconds = _try_switchover(load, method, rates[middle])
        print_progress(f"{load.name}, {method.name}, {rates[middle]}/s: downtime {seconds}")
        if seconds is not None and (seconds <= DOWNTIME_LIMIT or "mig" not in method.capabilities):
            best, rates = (rates[middle], seconds), rates[middle + 1 :]
        else:
            rates = rates[:middle]
    return best
