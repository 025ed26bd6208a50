"""Wrappers for the halite command."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .paths import HALITE
from .qmp import Json


def run_halite(*args: object, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run([HALITE, *map(str, args)], capture_output=True, text=True, **options)


def get_image_info(image: Path) -> Json:
    info: Json = json.loads(run_halite("info", "--json", image, check=True).stdout)
    return info
