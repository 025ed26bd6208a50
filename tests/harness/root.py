"""Commands that run as root, through sudo if necessary."""

import os
import subprocess
from pathlib import Path

SUDO = ["sudo"] if os.geteuid() else []


def run_as_root(*command: str | Path, stdin: str = "") -> str:
    return subprocess.run(
        [*SUDO, *command], input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


def write_as_root(path: Path, text: object) -> None:
    run_as_root("tee", path, stdin=str(text))
