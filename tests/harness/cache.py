"""Cache directories that are populated once and shared between processes."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path


def get_cached_directory(
    parent: Path, name: str, inputs: object, populate: Callable[[Path], None]
) -> Path:
    """Return the directory for the key `inputs`.  If it is missing, call `populate` on it."""
    directory = parent / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            temporary_directory = Path(f"{directory}.new")
            shutil.rmtree(temporary_directory, ignore_errors=True)
            temporary_directory.mkdir()
            populate(temporary_directory)
            temporary_directory.rename(directory)
    return directory
