"""vIC against stock with an iothread: interrupts per I/O, IOPS and p99 latency."""

import argparse

from harness import Json

from .lib.disk_load import FIO_WARM_UP, LATENCIES, build_fio_load, build_null_disk_config
from .lib.options import add_selection
from .lib.report import Report
from .lib.vic_fixture import Results, get_ratio, report_results, start_fixture

DEPTHS = {"read": (1, 4, 16, 32, 64, 128), "mixed": (1, 64), "burst": (16,)}
INTERRUPT_RATIO_TARGETS = {"fast": 2, "3ms": 4}  # the targets, at depth 64

DEFAULT: dict[str, Json] = {"vic=on": {}}
WITH_PAPER = DEFAULT | {"paper": {"vic-policy": "paper"}}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "--back-ends", LATENCIES)
    add_selection(parser, "--kinds", DEPTHS)
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a sample (0.5)")


def _check_targets(report: Report, disk: str, measured: dict[str, Results]) -> None:
    if depth_64 := measured.get(build_fio_load(disk, 64).name):
        reduction, target = 1 / get_ratio(depth_64, "vic=on", "irq"), INTERRUPT_RATIO_TARGETS[disk]
        report.check_at_least(f"{disk}: times fewer interrupts at depth 64", reduction, target)
    worst = min(get_ratio(results, "vic=on", "iops") for results in measured.values())
    report.check_at_least(f"{disk}: IOPS over stock's, worst load", worst, 1)
    if depth_1 := [
        max(r["vic=on"]["delayed"]) for name, r in measured.items() if name.endswith(" 1")
    ]:
        report.check_at_most(f"{disk}: percent delayed at depth 1", 100 * max(depth_1), 0)


def run(options: argparse.Namespace, report: Report) -> None:
    with start_fixture(build_null_disk_config(), FIO_WARM_UP) as fixture:
        for disk in options.back_ends:
            measured = {}
            for load in (
                build_fio_load(disk, depth, kind)
                for kind in options.kinds
                for depth in DEPTHS[kind]
            ):
                variants = WITH_PAPER if load == build_fio_load(disk, 64) else DEFAULT
                measured[load.name] = fixture.compare(
                    load, variants, options.repeats, options.seconds
                )
            report_results(report, f"The {disk} disk", measured, ["irq", "iops", "p99"])
            _check_targets(report, disk, measured)
