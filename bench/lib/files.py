"""Page cache control and sparse copies for image files."""

import errno
import os
from pathlib import Path

from harness.units import MIB


def sync_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def evict_from_page_cache(path: Path) -> None:
    """No process may have the file mapped."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_into_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(MIB):
            pass


def copy_sparse(source: Path, target: Path) -> None:
    """Keep only holes of a whole MiB: smaller ones would cut read-ahead into many requests."""
    with (
        source.open("rb", buffering=0) as source_file,
        target.open("wb", buffering=0) as target_file,
    ):
        target_file.truncate(source.stat().st_size)
        while True:
            try:
                offset = source_file.seek(target_file.tell(), os.SEEK_DATA) // MIB * MIB
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            target_file.seek(offset)
            os.sendfile(target_file.fileno(), source_file.fileno(), offset, MIB)
