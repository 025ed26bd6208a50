"""The halite command on the server's image, compared with zstd's decompression time."""

import argparse
import subprocess
from pathlib import Path

from harness import HALITE
from harness.cli import get_image_info
from harness.units import MIB

from .lib.checkpoint import Checkpoint
from .lib.files import read_into_page_cache
from .lib.guests import create_test_host, get_warm_template
from .lib.methods import HALITE as METHOD
from .lib.methods import STREAM
from .lib.report import Report
from .lib.samples import Timings, interleave


def run(options: argparse.Namespace, report: Report) -> None:
    with create_test_host() as test_host:
        cases = [
            Checkpoint(test_host, get_warm_template("server"), method, test_host.directory)
            for method in (METHOD, STREAM)
        ]
        for case in cases:
            case.save()
        image, stream = (case.list_files()[0] for case in cases)
        compressed, output = test_host.directory / "stream.zst", test_host.directory / "output"
        subprocess.run(["zstd", "-q", "-1", stream, "-o", compressed], check=True)
        commands: dict[str, list[str | Path]] = {
            "halite info": [HALITE, "info", image],
            "halite verify": [HALITE, "verify", image],
            "halite convert": [HALITE, "convert", image, output],
            "halite repack": [HALITE, "repack", "--order", "physical", image, output],
            "zstd --test of stock's stream": ["zstd", "-q", "--test", compressed],
        }
        times = Timings()
        for name in interleave(list(commands), options.repeats):
            read_into_page_cache(image)
            with times.measure(name):
                subprocess.run(commands[name], stdout=subprocess.DEVNULL, check=True)
            output.unlink(missing_ok=True)
        size = get_image_info(image)["image-size"] / MIB

    report.data = dict(times)
    report.add_table(
        f"The command on an image of {size:.0f} MiB, cached; outputs are synced to the fast disk",
        ["", "seconds"],
        ([name, f"{times[name]:.2f}"] for name in commands),
    )
    ratio = times["zstd --test of stock's stream"].median / times["halite verify"].median
    report.check_at_least("verify: times faster than zstd on one core", ratio, 2)
