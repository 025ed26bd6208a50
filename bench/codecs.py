"""Halite's codecs and levels: image size, save time and first reply."""

import argparse
import dataclasses

from .lib import volume
from .lib.checkpoint import Checkpoint
from .lib.guests import create_test_host, get_warm_template
from .lib.methods import HALITE, parse_codec
from .lib.options import add_selection
from .lib.report import Report, print_progress
from .lib.samples import interleave

CODECS = "auto,lz4,zstd:1,zstd:3,zlib:1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--codecs",
        type=lambda text: {name: parse_codec(name) for name in text.split(",")},
        default=CODECS,
        metavar="LIST",
        help=f"each as CODEC[:LEVEL] ({CODECS})",
    )
    parser.add_argument("--guest", choices=("server", "desktop"), default="server")
    add_selection(parser, "--disks", volume.DISKS)


def run(options: argparse.Namespace, report: Report) -> None:
    guest = get_warm_template(options.guest)
    methods = [
        dataclasses.replace(HALITE, name=name, save_parameters=parameters)
        for name, parameters in options.codecs.items()
    ]
    with volume.prepare_disks(options.disks, report) as disks:
        for disk, directory in disks.items():
            with create_test_host() as test_host:
                cases = [Checkpoint(test_host, guest, method, directory) for method in methods]
                for case in interleave(cases, options.repeats):
                    print_progress(f"{disk}, {case.method.name}")
                    case.save()
                    case.measure_restore()
            report.data[disk] = {case.method.name: case.to_json() for case in cases}
            report.add_table(
                f"Codecs on the {options.guest}, {disk} disk, cold cache",
                ["", "MiB", "save, s", "first reply, s"],
                (
                    [
                        case.method.name,
                        f"{case.results['size'].median:.1f}",
                        f"{case.results['save']:.2f}",
                        f"{case.results['reply']:.3f}",
                    ]
                    for case in cases
                ),
            )
