"""Save and restore methods: Halite's, and stock QEMU's fastest."""

import argparse
import ctypes
import dataclasses
import os
from pathlib import Path

from harness import PATCHED, STOCK, VM, Config, Json, Template, TestHost, save

from .files import copy_sparse

MFD_CLOEXEC = 1


def create_memfd(name: str) -> int:
    """Portable builds of Python have no os.memfd_create."""
    fd = int(ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), MFD_CLOEXEC))
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"cannot create memfd '{name}'")
    return fd


@dataclasses.dataclass(frozen=True)
class Method:
    """A migration to the file "state" in the image's directory."""

    name: str
    qemu: Path = STOCK
    save_capabilities: tuple[str, ...] = ()
    save_parameters: Json = dataclasses.field(default_factory=dict)
    load_capabilities: tuple[str, ...] = ()
    load_parameters: Json = dataclasses.field(default_factory=dict)

    @property
    def is_halite(self) -> bool:
        return "halite" in self.save_capabilities

    def start(self, test_host: TestHost, template: Template) -> VM:
        return template.start(test_host, qemu=self.qemu)

    def save(self, vm: VM, image: Path) -> None:
        vm.set_parameters(**self.save_parameters)
        save(vm, image / "state", *self.save_capabilities)

    def restore(self, test_host: TestHost, config: Config, image: Path, disk: Path) -> VM:
        """Start a restore, and return without waiting for it."""
        config, uri = config.replace(qemu=self.qemu), f"file:{image / 'state'}"
        if not self.load_capabilities and not self.load_parameters:
            return test_host.start(config, incoming=uri, disk=disk)
        vm = test_host.start(config, incoming="defer", disk=disk)
        vm.set_capabilities(*self.load_capabilities)
        vm.set_parameters(**self.load_parameters)
        vm.qmp("migrate-incoming", uri=uri)
        return vm


class Mmap(Method):
    """QEMU's VM templating: RAM is a sparse file, which a restored guest maps privately.

    The source's RAM is in a memfd, and the save copies it.  A guest that ran on the file itself
    would write to the disk all the time, and have no save time to compare.
    """

    def start(self, test_host: TestHost, template: Template) -> VM:
        fd = create_memfd("template")
        test_host.callback(os.close, fd)
        backend = f"memory-backend-file,share=on,mem-path=/proc/{os.getpid()}/fd/{fd}"
        return template.start(test_host, qemu=self.qemu, backend=backend)

    def save(self, vm: VM, image: Path) -> None:
        super().save(vm, image)
        ram = vm.qmp("qom-get", path="/objects/pc.ram", property="mem-path")
        copy_sparse(Path(ram), image / "ram")

    def restore(self, test_host: TestHost, config: Config, image: Path, disk: Path) -> VM:
        backend = f"memory-backend-file,readonly=on,rom=off,mem-path={image / 'ram'}"
        return super().restore(test_host, config.replace(backend=backend), image, disk)


def parse_codec(text: str) -> Json:
    """Return the save parameters for `text`, which is CODEC or CODEC:LEVEL."""
    name, _, level = text.partition(":")
    if name not in ("auto", "zstd", "lz4", "zlib"):
        raise argparse.ArgumentTypeError(f"'{name}' is not auto, zstd, lz4 or zlib")
    return {"halite-codec": name} | ({"halite-level": int(level)} if level else {})


_MAPPED = ("mapped-ram", "multifd")
_DIRECT = {"direct-io": True, "multifd-channels": 4}
_SHARED = ("x-ignore-shared",)

STREAM = Method("stream")
MAPPED_RAM = Method("mapped-ram", STOCK, _MAPPED, _DIRECT, _MAPPED, _DIRECT)
MMAP = Mmap("mmap", save_capabilities=_SHARED, load_capabilities=_SHARED)
HALITE = Method("halite", PATCHED, save_capabilities=("halite",))
HALITE_EAGER = dataclasses.replace(
    HALITE, name="halite-eager", load_parameters={"halite-lazy": False}
)
METHODS = {method.name: method for method in (STREAM, MAPPED_RAM, MMAP, HALITE, HALITE_EAGER)}

# Background snapshot methods: the QEMU binary and its capabilities
SNAPSHOTS = {
    "stock": (STOCK, ["background-snapshot"]),
    "halite": (PATCHED, ["halite", "background-snapshot"]),
}
