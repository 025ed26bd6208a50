"""A guest that is booted once and saved, so that copies start from its saved state."""

import shutil
from pathlib import Path
from typing import Any

from .accel import get_accelerator
from .cache import get_cached_directory
from .config import KERNEL_OPTIONS, Config
from .host import TestHost
from .migration import save, wait_migration
from .paths import get_guest_directory
from .vm import VM
from .wait import wait_for

# Loading a plain stream reads every zero page, which maps all of RAM.  mapped-ram skips them, so a
# copy has the same resident memory as the booted guest.
STATE_FORMAT = "mapped-ram"
SETUP_TIMEOUT = 900


class Template:
    """The guest of `config` after the shell command `setup`, cached in the directory `cache`."""

    def __init__(self, config: Config, cache: Path, setup: str = ":") -> None:
        assert config.guest
        self.config = config
        self._setup = setup
        machine = config.replace(qemu=config.qemu.resolve())
        inputs = (
            machine,
            setup,
            get_accelerator(),
            KERNEL_OPTIONS,
            get_guest_directory(config.guest),
        )
        self.directory = get_cached_directory(cache, config.guest, inputs, self._boot)

    def _boot(self, directory: Path) -> None:
        with TestHost(directory) as test_host:
            vm = test_host.start(self.config)
            # OVMF also drives virtio-serial, and would consume an agent command.
            wait_for(
                lambda: "guest ready" in vm.read_console() or not vm.is_alive(), "the guest to boot"
            )
            vm.run(self._setup, SETUP_TIMEOUT)
            vm.qmp("stop")
            save(vm, directory / "state", STATE_FORMAT)
            vm.quit()
            shutil.move(vm.disk, directory / "disk.qcow2")

    def start(self, test_host: TestHost, **changes: Any) -> VM:
        """Start a running copy.  The `changes` to its Config must not be visible to the guest."""
        disk = self.directory / "disk.qcow2"
        vm = test_host.start(
            self.config.replace(**changes), incoming="defer", disk=disk, copy_disk=True
        )
        vm.set_capabilities(STATE_FORMAT)
        vm.qmp("migrate-incoming", uri=f"file:{self.directory / 'state'}")
        wait_migration(vm)
        vm.set_capabilities(STATE_FORMAT, state=False)
        vm.qmp("cont")
        vm.take_events()
        return vm
