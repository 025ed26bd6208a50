"""Migrations over TCP, directly or through a Relay."""

from typing import Any

from .host import TestHost
from .migration import MAX_DOWNTIME_MS, wait_migration
from .qmp import Json
from .relay import Relay
from .vm import VM
from .wait import TIMEOUT


def listen_on_loopback(destination: VM) -> int:
    """Make a VM from TestHost.start_destination() listen on loopback, and return the port."""
    destination.qmp("migrate-incoming", uri="tcp:127.0.0.1:0")
    return int(destination.qmp("query-migrate")["socket-address"][0]["port"])


class MigrationRun:
    """One migration through a Relay.  Set capabilities and parameters before start()."""

    def __init__(
        self,
        test_host: TestHost,
        source: VM,
        destination: VM,
        mbits: float | None = None,
        round_trip_time: float = 0,
    ) -> None:
        self.source, self.destination = source, destination
        self.relay = test_host.enter_context(
            Relay(listen_on_loopback(destination), mbits, round_trip_time)
        )

    def start(self, max_bandwidth: int = 128 << 20) -> MigrationRun:
        """Start the migration.  `max_bandwidth` is in bytes per second, with QEMU's default."""
        self.source.set_parameters(max_bandwidth=max_bandwidth)
        self.source.qmp("migrate", uri=f"tcp:127.0.0.1:{self.relay.port}")
        return self

    def finish(self, timeout: float = TIMEOUT) -> Json:
        """Wait for both ends, and return the source's query-migrate."""
        info = wait_migration(self.source, timeout)
        wait_migration(self.destination, timeout)
        return info


def start_mig_destination(
    test_host: TestHost, source: VM, *capabilities: str, **changes: Any
) -> VM:
    """Start a paused destination, and set `mig` and `capabilities` on both ends."""
    destination = test_host.start_destination(source, paused=True, **changes)
    for vm in source, destination:
        vm.set_capabilities("mig", *capabilities)
    source.set_parameters(downtime_limit=MAX_DOWNTIME_MS)
    return destination


def get_mig_page_counts(info: Json) -> dict[str, int]:
    """Return MiG's page counts by type, from the query-migrate reply `info`."""
    return {entry["type"]: entry["pages"] for entry in info["mig"]["types"]}
