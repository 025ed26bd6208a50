"""Saving, loading and migrating."""

from pathlib import Path

from .qmp import Json
from .vm import VM
from .wait import TIMEOUT, wait_for

# QEMU's default limit of 128 MiB/s applies to files too.
UNLIMITED_BANDWIDTH = 1 << 40

# With the default downtime-limit, a migration may not converge on a loaded or nested host.
MAX_DOWNTIME_MS = 200_000


class MigrationError(Exception):
    """The message is QEMU's error-desc, or else the status."""


def wait_migration(vm: VM, timeout: float = TIMEOUT) -> Json:
    """Wait until an incoming or outgoing migration ends, and return query-migrate's reply."""

    def get_final_info() -> Json | None:
        info: Json = vm.qmp("query-migrate")
        return info if info.get("status") in ("completed", "failed", "cancelled") else None

    info = wait_for(get_final_info, "the end of the migration", timeout, interval=0.005)
    if info["status"] != "completed":
        raise MigrationError(info.get("error-desc", info["status"]))
    # The status is "completed" shortly before the source accepts "cont".
    wait_for(
        lambda: vm.get_status() != "finish-migrate",
        "the source to leave finish-migrate",
        interval=0.001,
    )
    return info


def save(vm: VM, target: Path | str, *capabilities: str) -> Json:
    """Migrate at full speed to a file or a URI.  The `capabilities` stay set."""
    vm.set_capabilities(*capabilities)
    vm.set_parameters(max_bandwidth=UNLIMITED_BANDWIDTH)
    vm.qmp("migrate", uri=f"file:{target}" if isinstance(target, Path) else target)
    return wait_migration(vm)


def migrate(source: VM, destination: VM, *capabilities: str) -> Json:
    """Migrate at full speed to a waiting `destination`, and return the source's query-migrate."""
    uri = f"unix:{destination.directory / 'in'}"
    destination.set_capabilities(*capabilities)
    destination.qmp("migrate-incoming", uri=uri)
    info = save(source, uri, *capabilities)
    wait_migration(destination)
    return info


def wait_migration_status(vm: VM, status: str) -> None:
    wait_for(lambda: vm.qmp("query-migrate").get("status") == status, f"status {status}")
