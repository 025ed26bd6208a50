"""Save and restore measurements through virsh."""

from collections.abc import Sequence
from pathlib import Path

from harness import TestHost
from harness.domain import Domain
from harness.libvirt import LIBVIRT_12_9, LibvirtHost
from harness.units import MIB

from .samples import Timings

ZSTD_MIGRATION = [
    *("--parallel", "--parallel-connections", "2"),
    *("--compressed", "--comp-methods", "zstd", "--comp-zstd-level", "3"),
]


def add_host(test_host: TestHost, *, patched: bool = False) -> LibvirtHost:
    """Start libvirtd with Halite installed.  The hosts of `test_host` share an image directory."""
    images = test_host.directory / "images"
    images.mkdir(exist_ok=True)
    host = LibvirtHost(test_host.directory, images, LIBVIRT_12_9, patched=patched)
    return test_host.enter_context(host).install().start()


class SaveRestoreCycle:
    """Saves `domain` to a file in `directory` and restores it.  Times start at virsh's exec."""

    def __init__(
        self,
        domain: Domain,
        directory: Path,
        options: Sequence[str] = (),
        restore_options: Sequence[str] = (),
    ) -> None:
        self.domain = domain
        self.results = Timings()
        self.image = directory / f"{domain.name}.img"
        self._options = options
        self._restore_options = restore_options
        self._page = b""

    def save(self) -> None:
        host = self.domain.host
        self._page = self.domain.http_get()
        with self.results.measure("save"):
            self.domain.virsh("save", self.image, *self._options)
        self.results["size"].append(int(host.run("stat", "--format=%b", self.image)) * 512 / MIB)

    def restore(self) -> None:
        """Restore with a cold page cache, and measure the time to the first HTTP reply."""
        self.domain.host.run("sync", self.image)
        self.domain.host.run("dd", f"if={self.image}", "iflag=nocache", "count=0")
        with self.results.measure("reply"):
            self.domain.restore(self.image, *self._restore_options)
            page = self.domain.http_get()
        if page != self._page:
            raise RuntimeError(f"the restored guest sent {page!r}, not {self._page!r}")

    def wait_loaded(self) -> None:
        """Wait for a lazy load, so that the next save's time does not include it."""
        if "image" in self.domain.host.run_halite_json("status", self.domain.name):
            self.domain.wait_loaded()
