"""The owner of the QEMU processes and temporary files of a test or a benchmark."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

from .config import Config
from .vm import VM


class TestHost(contextlib.ExitStack):
    """A temporary directory and its VMs.  On exit, the VMs are killed and it is deleted."""

    __test__ = False  # pytest must not collect this class

    def __init__(self, parent: Path) -> None:
        super().__init__()
        parent.mkdir(parents=True, exist_ok=True)
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        self.vms: list[VM] = []

    def start(
        self,
        config: Config,
        *,
        incoming: str | None = None,
        paused: bool = False,
        disk: Path | None = None,
        copy_disk: bool = False,
    ) -> VM:
        """Start QEMU and return at once.  Without `disk`, the guest gets a fresh overlay."""
        directory = Path(tempfile.mkdtemp(prefix="vm-", dir=self.directory))
        if disk and copy_disk:
            disk = shutil.copyfile(disk, directory / "disk.qcow2")
        args = (["-incoming", incoming] if incoming else []) + (["-S"] if paused else [])
        vm = VM(config, directory, disk, args)
        self.callback(vm.close)
        self.vms.append(vm)
        return vm

    def restore(self, source: VM, image: Path, *, paused: bool = False, **changes: Any) -> VM:
        """Restore `image` on a copy of the disk of `source`, which must not have run since."""
        return self.start(
            source.config.replace(**changes),
            incoming=f"file:{image}",
            paused=paused,
            disk=source.disk if source.config.guest else None,
            copy_disk=True,
        )

    def start_destination(self, source: VM, *, paused: bool = False, **changes: Any) -> VM:
        """Start a QEMU that shares the disk of `source` and waits for migrate-incoming."""
        config = source.config.replace(**changes)
        return self.start(config, incoming="defer", paused=paused, disk=source.disk)
