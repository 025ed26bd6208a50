"""Selection of the accelerator: KVM or TCG."""

import functools
import os
import subprocess
from pathlib import Path

from .cache import get_cached_directory
from .paths import BUILD, STOCK, get_guest_directory

PROBE_TIMEOUT = 10
NESTED = "HALITE_NESTED" in os.environ  # in the outer guest of harness.nested
SLOWDOWN = 10 if NESTED else 1  # divisor for rates and iteration counts


def _can_boot_with_kvm() -> bool:
    """/dev/kvm may exist and not work.  A kernel that boots panics with no root file system."""
    command = [str(STOCK), "-accel", "kvm", "-cpu", "host", "-smp", "2", "-m", "256"]
    command += ["-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"]
    command += ["-kernel", str(get_guest_directory("small") / "vmlinuz")]
    command += ["-append", "console=ttyS0 quiet panic=-1"]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root" in result.stdout


def _write_probe_result(directory: Path) -> None:
    (directory / "name").write_text("kvm" if _can_boot_with_kvm() else "tcg")


@functools.cache
def get_accelerator() -> str:
    """Return "kvm" or "tcg".  HALITE_ACCEL overrides the probe."""
    if name := os.environ.get("HALITE_ACCEL"):
        if name not in ("kvm", "tcg"):
            raise ValueError(f"HALITE_ACCEL must be 'kvm' or 'tcg', not '{name}'")
        return name
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "tcg"
    return (
        get_cached_directory(BUILD / "cache", "accel", os.uname(), _write_probe_result) / "name"
    ).read_text()
