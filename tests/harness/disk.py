"""Guest disk images."""

import subprocess
from pathlib import Path

from .paths import QEMU_IMG


def create_overlay(path: Path, base: Path) -> Path:
    """Create an empty qcow2 overlay on `base`, which is raw unless it is named *.qcow2."""
    base_format = "qcow2" if base.suffix == ".qcow2" else "raw"
    subprocess.run(
        [QEMU_IMG, "create", "-q", "-f", "qcow2", "-F", base_format, "-b", base, path], check=True
    )
    return path
