"""Save and restore of a paused guest: Halite against stock QEMU's best method."""

import argparse
import dataclasses
import subprocess
from collections.abc import Iterable
from pathlib import Path

from harness.units import MIB

from .lib import volume
from .lib.checkpoint import Checkpoint
from .lib.guests import MEMORY, create_test_host, get_warm_template
from .lib.methods import HALITE, METHODS, MMAP, STREAM, Method, parse_codec
from .lib.options import add_selection
from .lib.report import Report, print_progress
from .lib.samples import Samples, interleave

JOB = "pgbench --no-vacuum --select-only --random-seed=3 --transactions=1000"
LARGE_MEMORY = 16384
PARTS = ("save", "resume", "throughput", "size", "scale", "memory")

Cases = dict[str, Checkpoint]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "--parts", PARTS)
    add_selection(parser, "--methods", METHODS)
    add_selection(parser, "--disks", volume.DISKS)
    parser.add_argument("--codec", type=parse_codec, default={}, help="Halite's, as CODEC[:LEVEL]")


def get_best_stock(cases: Cases, metric: str) -> float | None:
    stock = [case for case in cases.values() if not case.method.is_halite]
    return min((case.results[metric].median for case in stock), default=None)


def format_speedup(cases: Cases, name: str, metric: str) -> str:
    best = get_best_stock(cases, metric)
    return f"{best / cases[name].results[metric].median:.2f}x" if best else "-"


def check_speedup(
    report: Report, description: str, cases: Cases, metric: str, target: float
) -> None:
    """Check a target, if the selected methods include Halite and a stock method."""
    if HALITE.name in cases and (best := get_best_stock(cases, metric)):
        report.check_at_least(description, best / cases[HALITE.name].results[metric].median, target)


def record_cases(report: Report, key: str, cases: Cases) -> None:
    report.data[key] = {name: case.to_json() for name, case in cases.items()}


def report_save(report: Report, disk: str, cases: Cases) -> None:
    report.add_table(
        f"Save of the server to the {disk} disk, synced",
        ["", "seconds", "vs stock's best", "MiB"],
        (
            [
                name,
                f"{case.results['save']:.2f}",
                format_speedup(cases, name, "save"),
                f"{case.results['size'].median:.0f}",
            ]
            for name, case in cases.items()
        ),
    )
    if disk == "cloud":
        check_speedup(report, "cloud: save, times faster than stock's best", cases, "save", 4)
    else:
        pair = {name: cases[name] for name in (STREAM.name, HALITE.name) if name in cases}
        check_speedup(report, "fast: save, times faster than stock's stream", pair, "save", 1)


def report_resume(report: Report, disk: str, cases: Cases, cached_cases: Cases) -> None:
    cached_job_time = min(case.results["job"].median for case in cached_cases.values())

    def format_row(name: str, case: Checkpoint, ratio: str) -> list[str]:
        faults = Samples(counters["reply"]["disk-faults"] for counters in case.counters)
        return [
            name,
            f"{case.results['reply']:.3f}",
            ratio,
            f"{case.results['read by reply'].median:.0f}",
            f"{faults:.0f}",
            f"{case.results['job']:.2f}",
            f"{case.results['job'].median - cached_job_time:.2f}",
        ]

    report.add_table(
        f"Restore of the server from the {disk} disk, cold cache, seconds from exec",
        ["", "first reply", "vs stock's best", "MiB read", "disk faults", "job done", "time lost"],
        [
            format_row(name, case, format_speedup(cases, name, "reply"))
            for name, case in cases.items()
        ]
        + [format_row(f"{name}, cached", case, "-") for name, case in cached_cases.items()],
    )
    target = 4 if disk == "cloud" else 1
    check_speedup(
        report, f"{disk}: first reply, times sooner than stock's best", cases, "reply", target
    )
    if disk == "fast":
        check_speedup(report, "fast: job, times sooner than stock's best", cases, "job", 1)
    elif HALITE.name in cases and (best := get_best_stock(cases, "job")):
        lost = cases[HALITE.name].results["job"].median - cached_job_time
        report.check_at_most(
            "cloud: seconds lost, against 1/5 of stock's", lost, (best - cached_job_time) / 5
        )


def save_and_resume(
    options: argparse.Namespace, report: Report, methods: list[Method], disk: str, directory: Path
) -> None:
    server = get_warm_template("server")
    with create_test_host() as test_host:
        cases = {m.name: Checkpoint(test_host, server, m, directory) for m in methods}
        repeats = options.repeats if "save" in options.parts else 1
        for case in interleave(list(cases.values()), repeats):
            case.save()
            print_progress(f"{disk}, {case.method.name}: saved in {case.results['save'][-1]:.2f} s")
        record_cases(report, disk, cases)
        if "save" in options.parts:
            report_save(report, disk, cases)
        if "throughput" in options.parts and disk == "cloud":
            report.data["throughput"] = {
                name: case.measure_throughput() for name, case in cases.items()
            }
        if "resume" not in options.parts:
            return

        # "time lost" is relative to the faster lazy restore with its image in the page cache.
        lazy = [MMAP, *(method for method in methods if method.name == HALITE.name)]
        cached_cases = {m.name: Checkpoint(test_host, server, m, test_host.directory) for m in lazy}
        for case in cached_cases.values():
            case.save()
        for case in interleave([*cases.values(), *cached_cases.values()], options.repeats):
            cached = case in cached_cases.values()
            case.measure_restore(JOB, cached)
            print_progress(
                f"{'cached' if cached else disk}, {case.method.name}: "
                f"reply at {case.results['reply'][-1]:.3f} s, job {case.results['job'][-1]:.2f} s"
            )
        record_cases(report, disk, cases)
        record_cases(report, f"{disk} floor", cached_cases)
        report_resume(report, disk, cases, cached_cases)


def get_zstd_size(path: Path) -> float:
    return len(subprocess.run(["zstd", "-1", "-c", path], capture_output=True, check=True).stdout)


def measure_image_size(report: Report, halite: Method) -> None:
    rows = []
    for guest in "server", "desktop":
        with create_test_host() as test_host:
            cases = [
                Checkpoint(test_host, get_warm_template(guest), m, test_host.directory)
                for m in (STREAM, halite)
            ]
            for case in cases:
                case.save()
            stock, halite_size = (case.results["size"].median for case in cases)
            zstd_size = get_zstd_size(cases[0].list_files()[0]) / MIB
        report.data[f"{guest} size"] = {
            "stream": stock,
            "zstd -1": zstd_size,
            "halite": halite_size,
        }
        report.check_at_most(f"{guest}: image over zstd -1 of stock's", halite_size / zstd_size, 1)
        rows.append(
            [
                guest,
                f"{stock:.0f}",
                f"{zstd_size:.1f}",
                f"{halite_size:.1f}",
                f"{halite_size / zstd_size:.3f}",
            ]
        )
    report.add_table("Image size, MiB", ["", "stream", "zstd -1", "halite", "halite / zstd"], rows)


def measure_scaling(
    repeats: int, report: Report, methods: list[Method], disk: str, directory: Path
) -> None:
    with create_test_host() as test_host:
        small, large = (
            {
                m.name: Checkpoint(test_host, get_warm_template("server", memory), m, directory)
                for m in methods
            }
            for memory in (MEMORY, LARGE_MEMORY)
        )
        cases = [*small.values(), *large.values()]
        for case in cases:
            case.save()
        for case in interleave(cases, repeats):
            case.measure_restore()
            print_progress(
                f"{disk}, {case.method.name}: reply at {case.results['reply'][-1]:.3f} s"
            )
    record_cases(report, f"{disk} scale, small", small)
    record_cases(report, f"{disk} scale, large", large)

    rows = []
    for name in small:
        before, after = small[name].results["reply"], large[name].results["reply"]
        ratio = after.median / before.median
        rows.append([name, f"{before:.3f}", f"{after:.3f}", f"{ratio:.2f}"])
        if name == HALITE.name:
            report.check_at_most(f"{disk}: first reply at 16 GiB over 2 GiB", ratio, 2)
    report.add_table(
        f"First reply by guest size, {disk} disk, seconds", ["", "2 GiB", "16 GiB", "ratio"], rows
    )


def measure_memory(report: Report, methods: Iterable[Method], mib: int) -> None:
    cases = {}
    for method in methods:
        with create_test_host() as test_host:
            case = Checkpoint(
                test_host, get_warm_template("server", mib), method, test_host.directory
            )
            case.save()
            case.measure_memory()
        cases[method.name] = case
    record_cases(report, f"memory, {mib} MiB", cases)

    metrics = ["save memory", "restore memory", "restore buffers", "source RAM", "restored RAM"]
    report.add_table(
        f"Host memory of a {mib >> 10} GiB server, MiB",
        ["", "extra at save", "extra at restore", "buffers at restore", "RAM before", "RAM after"],
        ([name, *(f"{case.results[m]:.0f}" for m in metrics)] for name, case in cases.items()),
    )
    if HALITE.name in cases:
        for metric in metrics[:2]:
            extra = cases[HALITE.name].results[metric].median
            report.check_at_most(f"{mib >> 10} GiB: extra {metric}, MiB", extra, 64 + mib / 100)


def run(options: argparse.Namespace, report: Report) -> None:
    def apply_codec(method: Method) -> Method:
        if not method.is_halite:
            return method
        return dataclasses.replace(method, save_parameters=options.codec)

    methods = [apply_codec(METHODS[name]) for name in options.methods]
    parts = set(options.parts)
    if parts & {"save", "resume", "throughput", "scale"}:
        with volume.prepare_disks(options.disks, report) as disks:
            for disk, directory in disks.items():
                if parts & {"save", "resume", "throughput"}:
                    save_and_resume(options, report, methods, disk, directory)
                if "scale" in parts:
                    measure_scaling(options.repeats, report, methods, disk, directory)
    if "size" in parts:
        codec = options.codec or parse_codec("zstd")  # "auto" trades size for time
        measure_image_size(report, dataclasses.replace(HALITE, save_parameters=codec))
    if "memory" in parts:
        for mib in MEMORY, LARGE_MEMORY:
            measure_memory(report, methods, mib)
