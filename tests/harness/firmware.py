"""Machines without a guest OS, whose RAM content QEMU's loader device provides."""

from pathlib import Path

from .config import Config
from .units import MIB

FIRMWARE_ONLY = Config(guest=None, memory=64)
LOADER_ADDRESS = 16 * MIB


def build_loader_args(path: Path, address: int = LOADER_ADDRESS) -> list[str]:
    """Return QEMU options that load the file `path` at guest-physical `address` on each reset."""
    return ["-device", f"loader,file={path},addr={address},force-raw=on"]


def create_loader(path: Path, content: bytes, address: int = LOADER_ADDRESS) -> list[str]:
    """Write `content` to `path`, and return build_loader_args() for it."""
    path.write_bytes(content)
    return build_loader_args(path, address)
