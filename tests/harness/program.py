"""Programs in tests/guest/ that are passed to the guest through fw_cfg instead of its disk."""

import subprocess
from pathlib import Path

from .paths import SOURCE_ROOT


class GuestProgram:
    """Compiled into `directory`.  Give QEMU `args`, and run `install` to copy it to /dev/shm."""

    def __init__(self, name: str, directory: Path) -> None:
        self.source = SOURCE_ROOT / f"tests/guest/{name}.c"
        compiler = ["cc", "-static", "-s", "-O2", "-pthread", "-D_GNU_SOURCE"]
        subprocess.run([*compiler, "-o", directory / name, self.source], check=True)
        item = f"opt/halite/{name}"
        self.args = ["-fw_cfg", f"{item},file={directory / name}"]
        self.install = f"install /sys/firmware/qemu_fw_cfg/by_name/{item}/raw /dev/shm/{name}"
