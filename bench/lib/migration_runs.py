"""Migration methods, and the measurement of one migration."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from harness import PATCHED, STOCK, VM, Json, Template, TestHost, wait_migration
from harness.migration import UNLIMITED_BANDWIDTH
from harness.migration_run import MigrationRun, listen_on_loopback
from harness.units import MIB

ROUND_TRIP_TIME = 0.04
TIMEOUT = 1800

_HINTS = {
    "balloon": "virtio-balloon-pci,free-page-hint=on,iothread=hints",
    "args": ("-object", "iothread,id=hints"),
}
# The template booted without free-page-hint, so rebind the driver to renegotiate features.
_REBIND = (
    "cd /sys/bus/virtio/drivers/virtio_balloon; d=$(echo virtio*); echo $d >unbind; echo $d >bind"
)


@dataclasses.dataclass(frozen=True)
class MigrationMethod:
    name: str
    capabilities: tuple[str, ...]
    parameters: Json
    hints: bool = False
    qemu: Path = STOCK

    def start(self, test_host: TestHost, template: Template) -> VM:
        vm = template.start(test_host, qemu=self.qemu, **(_HINTS if self.hints else {}))
        if self.hints:
            vm.run(_REBIND)
        return vm

    def start_destination(self, test_host: TestHost, source: VM) -> VM:
        destination = test_host.start_destination(source)
        for vm in source, destination:
            vm.set_capabilities(*self.capabilities)
            vm.set_parameters(**self.parameters)
        return destination


def build_zstd_method(level: int, hints: bool = True) -> MigrationMethod:
    parameters = {"multifd_compression": "zstd", "multifd_zstd_level": level}
    return MigrationMethod(f"multifd zstd {level}", ("multifd",), parameters, hints)


def build_xbzrle_method(hints: bool = True) -> MigrationMethod:
    return MigrationMethod("xbzrle", ("xbzrle",), {"xbzrle_cache_size": 2048 * MIB}, hints)


def build_mig_method(name: str, *without: str, **parameters: Any) -> MigrationMethod:
    return MigrationMethod(
        name, ("mig",), {"mig_without": ",".join(without), **parameters}, qemu=PATCHED
    )


@dataclasses.dataclass(frozen=True)
class MigrationResult:
    mib: float  # on the wire, in both directions
    seconds: float  # from the command until both ends have completed
    info: Json


def measure_relayed(
    test_host: TestHost, source: VM, method: MigrationMethod, mbits: float | None
) -> MigrationResult:
    """Migrate through a Relay at `mbits` Mbit/s, or unshaped if it is None."""
    migration = MigrationRun(
        test_host,
        source,
        method.start_destination(test_host, source),
        mbits,
        ROUND_TRIP_TIME if mbits else 0,
    )
    start = time.monotonic()
    info = migration.start(UNLIMITED_BANDWIDTH).finish(TIMEOUT)
    return MigrationResult(migration.relay.bytes / MIB, time.monotonic() - start, info)


def measure_direct(
    test_host: TestHost, source: VM, method: MigrationMethod, rate: int | None = None
) -> MigrationResult:
    """Migrate without a Relay, with max-bandwidth at `rate` bytes per second."""
    destination = method.start_destination(test_host, source)
    port = listen_on_loopback(destination)
    source.set_parameters(max_bandwidth=rate or UNLIMITED_BANDWIDTH)
    start = time.monotonic()
    source.qmp("migrate", uri=f"tcp:127.0.0.1:{port}")
    info = wait_migration(source, TIMEOUT)
    wait_migration(destination)
    return MigrationResult(info["ram"]["transferred"] / MIB, time.monotonic() - start, info)


def get_downtime(source: VM, destination: VM) -> float:
    """Return the seconds from the source's STOP event to the destination's RESUME event."""
    return destination.take_event_time("RESUME") - source.take_event_time("STOP")
