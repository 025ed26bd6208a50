"""Paths in the source tree and of build outputs."""

import functools
from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parents[2]
RELEASED_IMAGES = SOURCE_ROOT / "tests/system/released"
BUILD = SOURCE_ROOT / "build"
PATCHED = BUILD / "bin/qemu-system-x86_64"
HALITE = BUILD / "bin/halite"
STOCK = BUILD / "stock/bin/qemu-system-x86_64"
RELEASED_QEMU = BUILD / "released/build/bin/qemu-system-x86_64"
QEMU_IMG = BUILD / "stock/bin/qemu-img"


@functools.cache
def get_guest_directory(name: str) -> Path:
    """Resolved once, so that a rebuild cannot swap the disk between a save and its restore."""
    link = BUILD / "guests" / name
    if not link.exists():
        raise FileNotFoundError(f"no guest in {link}: run 'make guest-{name}'")
    return link.resolve()
