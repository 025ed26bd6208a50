"""Fault injection on files: corruption, a blocked open() and a full file system."""

import contextlib
import fcntl
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def flip_bit(file: BinaryIO, offset: int) -> None:
    file.seek(offset)
    byte = file.read(1)[0]
    file.seek(offset)
    file.write(bytes([byte ^ 1]))
    file.flush()


@contextlib.contextmanager
def hold_write_lease(path: Path) -> Iterator[None]:
    """Block other processes in open() of `path`.  The lease break signal is ignored."""
    with path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


def create_small_tmpfs_prefix(mount_point: Path) -> list[str]:
    """Create `mount_point`, and return a Config.prefix that mounts a 4 MiB tmpfs on it."""
    mount_point.mkdir()
    script = f'mount -t tmpfs -o size=4m none "{mount_point}" && exec "$@"'
    return ["unshare", "-Urm", "sh", "-c", script, "sh"]
