"""Saving Halite images, and waiting for their loads."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from .migration import save, wait_migration
from .qmp import Json
from .vm import VM
from .wait import wait_for

LIVE_CAPABILITIES = "halite", "background-snapshot"


def save_checkpoint(vm: VM, name: str = "image") -> Path:
    """Stop the guest, save it as the image `name` in `vm.directory`, and return the path."""
    vm.qmp("stop")
    save(vm, vm.directory / name, "halite")
    return vm.directory / name


def wait_loaded(vm: VM) -> Json:
    """Wait until a restore has loaded all RAM, and return query-halite's reply."""
    wait_migration(vm)
    wait_for(lambda: vm.qmp("query-halite")["status"] == "completed", "the end of the load")
    info: Json = vm.qmp("query-halite")
    return info


def open_stalled_pipe(vm: VM) -> tuple[str, BinaryIO]:
    """Return a new pipe's migration URI and its read end.  QEMU blocks once it is full."""
    read_fd, write_fd = os.pipe()
    uri = vm.send_fd("image", write_fd)
    os.close(write_fd)
    return uri, os.fdopen(read_fd, "rb")


def start_live_save(vm: VM, uri: str, at_checkpoint: Callable[[], object]) -> None:
    """Start a background snapshot, and call `at_checkpoint` while the guest is paused for it."""
    vm.set_capabilities("halite", "background-snapshot", "pause-before-switchover", "events")
    vm.take_events()
    vm.qmp("migrate", uri=uri)
    vm.wait_event("MIGRATION", status="pre-switchover")
    at_checkpoint()
    vm.qmp("migrate-continue", state="pre-switchover")


def snapshot_disk(vm: VM) -> Path:
    """Move the guest to a new overlay, and return the disk that it no longer writes."""
    frozen_disk = vm.disk
    vm.disk = frozen_disk.with_name(f"after-{frozen_disk.name}")
    vm.qmp("blockdev-snapshot-sync", device="root", snapshot_file=str(vm.disk), format="qcow2")
    return frozen_disk
