"""A background snapshot of a guest under pgbench: Halite against stock QEMU."""

import argparse
import collections
import time
from pathlib import Path

from harness import VM, save
from harness.huge_pages import get_huge_ram
from harness.units import MIB

from .lib import volume
from .lib.files import sync_file
from .lib.guests import MEMORY, create_test_host, get_warm_template
from .lib.methods import SNAPSHOTS
from .lib.options import add_selection
from .lib.report import Report, print_progress
from .lib.samples import Samples, interleave

SIZES = {"2": MEMORY, "16": 16384}
LOAD = "pgbench --no-vacuum --client=2 --time=600 >/dev/null 2>&1 &"
COUNT_TRANSACTIONS = 'psql -Atc "select pg_snapshot_xmax(pg_current_snapshot())"'
WARM_SECONDS = 3
RATE_SECONDS = 2

Results = dict[str, Samples]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "--gib", SIZES)
    add_selection(parser, "--disks", volume.DISKS)


def count_transactions(vm: VM) -> tuple[int, float]:
    return int(vm.run(COUNT_TRANSACTIONS)), time.monotonic()


def measure_transaction_rate(vm: VM) -> float:
    first, start = count_transactions(vm)
    time.sleep(RATE_SECONDS)
    last, end = count_transactions(vm)
    return (last - first) / (end - start)


def measure_snapshot(method: str, memory: int, directory: Path, results: Results) -> None:
    qemu, capabilities = SNAPSHOTS[method]
    image = directory / "snapshot"
    with create_test_host() as test_host:
        test_host.callback(image.unlink, missing_ok=True)
        vm = get_warm_template("server", memory).start(test_host, qemu=qemu)
        vm.run(LOAD)
        time.sleep(WARM_SECONDS)
        before, huge = measure_transaction_rate(vm), get_huge_ram(vm)

        first, start = count_transactions(vm)
        save(vm, image, *capabilities)
        sync_file(image)
        results["done"].append(time.monotonic() - start)
        last, end = count_transactions(vm)

        stopped = vm.take_event_time("STOP")
        results["pause"].append((vm.take_event_time("RESUME") - stopped) * 1000)
        results["lost"].append(before * (end - start) - (last - first))
        results["speed"].append(measure_transaction_rate(vm) / before)
        if huge:
            results["huge"].append(get_huge_ram(vm) / huge)
        results["size"].append(image.stat().st_size / MIB)


def compare_methods(
    options: argparse.Namespace, report: Report, gib: str, disk: str, path: Path
) -> None:
    cases: dict[str, Results] = {name: collections.defaultdict(Samples) for name in SNAPSHOTS}
    for name in interleave(list(SNAPSHOTS), options.repeats):
        measure_snapshot(name, SIZES[gib], path, cases[name])
        print_progress(f"{disk}, {gib} GiB, {name}: done in {cases[name]['done'][-1]:.2f} s")
    title = f"{disk}, {gib} GiB"
    report.data[title] = cases
    formats = {"done": ".2f", "pause": ".1f", "lost": ".0f", "speed": ".2f", "huge": ".2f"}
    report.add_table(
        f"Background snapshot of the server under pgbench: {title}",
        ["", "seconds", "pause, ms", "transactions lost", "speed after", "huge pages after", "MiB"],
        (
            [name, *(f"{case[key]:{spec}}" for key, spec in formats.items()), f"{case['size']:.0f}"]
            for name, case in cases.items()
        ),
    )
    stock, halite = (
        {key: value.median for key, value in cases[m].items() if value} for m in SNAPSHOTS
    )
    report.check_at_least(f"{title}: times sooner done", stock["done"] / halite["done"], 3)
    report.check_at_most(f"{title}: transactions lost", halite["lost"], stock["lost"])
    report.check_at_most(f"{title}: pause, ms", halite["pause"], 2 * stock["pause"] + 2)


def run(options: argparse.Namespace, report: Report) -> None:
    with volume.prepare_disks(options.disks, report) as disks:
        for gib in options.gib:
            for disk, directory in disks.items():
                # Only the pause grows with the guest's size, and it does not depend on the disk.
                if SIZES[gib] == MEMORY or disk == options.disks[-1]:
                    compare_methods(options, report, gib, disk, directory)
