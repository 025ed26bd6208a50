"""MiG against stock migration: bytes and time on slow links, and the gain of each technique."""

import argparse
import dataclasses
import shutil

from harness import BUILD, STOCK, VM, Config, Template
from harness.checkpoint import save_checkpoint
from harness.workloads import start_random_updates

from .lib import write_rates
from .lib.guests import create_test_host, get_warm_template
from .lib.migration_runs import (
    MigrationMethod,
    MigrationResult,
    build_mig_method,
    build_xbzrle_method,
    build_zstd_method,
    measure_direct,
    measure_relayed,
)
from .lib.options import add_selection, parse_positive_int
from .lib.report import Report, print_progress
from .lib.samples import Samples, interleave

GUESTS = "server", "desktop"
DISKS = "base-disk", "writable-disk"

MIG_NOTHING_SHARED = build_mig_method("MiG, nothing shared", *DISKS)
MIG_BASE_DISK = build_mig_method("MiG, base disk", "writable-disk")
MIG_WRITABLE_DISK = build_mig_method("MiG, writable disk too")
MIG_REFERENCE_IMAGE = build_mig_method("MiG, return trip")

# The bytes of multifd zstd 3 divided by MiG's
TARGETS = {
    "server": {
        MIG_NOTHING_SHARED.name: 1.3,
        MIG_BASE_DISK.name: 3,
        MIG_WRITABLE_DISK.name: 5,
        MIG_REFERENCE_IMAGE.name: 10,
    },
    "desktop": {
        MIG_NOTHING_SHARED.name: 1.3,
        MIG_BASE_DISK.name: 3.5,
        MIG_REFERENCE_IMAGE.name: 10,
    },
}

LIGHT_WORKLOADS = {
    "server": "pgbench --no-vacuum --transactions=100 && busybox wget -qO- http://127.0.0.1/",
    "desktop": "DISPLAY=:0 xdotool key --delay 500 Next Next Prior Next",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "--mig-parts", PARTS)
    add_selection(parser, "--mig-guests", GUESTS)
    parser.add_argument("--mig-load", choices=LOADS, default="pgbench")
    parser.add_argument(
        "--mbits",
        type=lambda text: [parse_positive_int(word) for word in text.split(",")],
        default=[100],
        metavar="LIST",
        help="the slow links' rates (100); 10 takes about 25 minutes",
    )


def measure_method(
    guest: str, method: MigrationMethod, mbits: int | None, paused: bool = False
) -> MigrationResult:
    print_progress(f"{guest}, {method.name}, {mbits or 'unshaped'}")
    with create_test_host() as test_host:
        source = method.start(test_host, get_warm_template(guest))
        if method.name == MIG_REFERENCE_IMAGE.name:
            image = shutil.move(save_checkpoint(source), test_host.directory / "reference")
            source.set_capabilities("halite", state=False)
            source.resume().run(LIGHT_WORKLOADS[guest])
            parameters = method.parameters | {"mig_references": str(image)}
            method = dataclasses.replace(method, parameters=parameters)
        if paused:
            source.qmp("stop")
        return measure_relayed(test_host, source, method, mbits)


def measure_slow_link(guest: str, mbits: int, report: Report) -> None:
    """Stock's best level is the highest with which two channels keep up with the link."""
    targets = TARGETS[guest]
    stock_methods = [build_zstd_method(3), build_zstd_method(7 if mbits > 30 else 16)]
    mig_methods = [
        method
        for method in (MIG_NOTHING_SHARED, MIG_BASE_DISK, MIG_WRITABLE_DISK, MIG_REFERENCE_IMAGE)
        if method.name in targets
    ]
    results = {
        method.name: measure_method(guest, method, mbits) for method in stock_methods + mig_methods
    }
    # xbzrle runs unshaped: its size divided by the link rate is a lower bound for its time.
    raw = measure_method(guest, build_xbzrle_method(), None)
    results["xbzrle, at least"] = MigrationResult(raw.mib, raw.mib * 8.388608 / mbits, raw.info)

    size = results[stock_methods[0].name].mib
    best = min(result.seconds for name, result in results.items() if name not in targets)
    report.data[f"{guest} {mbits}"] = {k: dataclasses.asdict(v) for k, v in results.items()}
    report.add_table(
        f"Migration of the {guest} at {mbits} Mbit/s and 40 ms",
        ["", "MiB", "times fewer", "seconds", "times shorter"],
        (
            [
                name,
                f"{r.mib:.1f}",
                f"{size / r.mib:.2f}",
                f"{r.seconds:.1f}",
                f"{best / r.seconds:.2f}",
            ]
            for name, r in results.items()
        ),
    )
    label = f"{guest}, {mbits} Mbit/s"
    for name, target in targets.items():
        report.check_at_least(f"{name}: fewer bytes ({label})", size / results[name].mib, target)
    report.check_at_least(
        f"{MIG_BASE_DISK.name}: shorter time ({label})",
        best / results[MIG_BASE_DISK.name].seconds,
        2,
    )


def measure_slow_links(options: argparse.Namespace, report: Report) -> None:
    for mbits in options.mbits:
        for guest in options.mig_guests:
            measure_slow_link(guest, mbits, report)


def build_pgbench_load() -> write_rates.WriteLoad:
    def start(vm: VM, rate: int) -> None:
        vm.run(f"pgbench -n --client=2 --rate={rate} --time=999 >/dev/null 2>&1 & sleep 1")

    return write_rates.WriteLoad(
        "pgbench transactions", get_warm_template("server"), start, (6, 12, 25, 50, 100, 200, 400)
    )


def build_update_load() -> write_rates.WriteLoad:
    template = Template(Config(qemu=STOCK), BUILD / "cache")
    rates = 500, 1000, 2000, 4000, 8000, 16000, 32000
    return write_rates.WriteLoad(
        "random 64-byte updates",
        template,
        lambda vm, rate: start_random_updates(vm, 32, rate),
        rates,
    )


LOADS = {"pgbench": build_pgbench_load, "updates": build_update_load}


def measure_write_rates(options: argparse.Namespace, report: Report) -> None:
    """Stock runs without free page hints, which would only add rounds here."""
    load = LOADS[options.mig_load]()
    methods = (
        build_zstd_method(7, hints=False),
        build_xbzrle_method(hints=False),
        build_mig_method("MiG"),
    )
    highest_rates = {method.name: write_rates.find_highest_rate(load, method) for method in methods}

    def format_cells(rate: int, seconds: float | None) -> list[str]:
        if seconds is None:
            return [f"below {load.rates[0]}", "-"]
        return [
            str(rate),
            "ended early" if seconds == write_rates.COMPLETED_EARLY else f"{seconds * 1000:.0f}",
        ]

    report.data[load.name] = highest_rates
    report.add_table(
        f"Highest rate of {load.name} that switches over at {write_rates.MBITS} Mbit/s",
        ["", "per second", "real downtime, ms"],
        ([name, *format_cells(*best)] for name, best in highest_rates.items()),
    )
    *stock, mig_rate = (rate for rate, _ in highest_rates.values())
    report.check_at_least("Write rate against stock", mig_rate / (max(stock) or load.rates[0]), 2)


def measure_techniques(options: argparse.Namespace, report: Report) -> None:
    """Counts only: the guest is paused, the level fixed and the link unshaped."""
    names = ["free", "history", "grouping", "base-disk", "primer", "writable-disk"]
    methods = [build_mig_method("zero pages, zstd 3", *names, mig_level=2)]
    methods += [
        build_mig_method(f"+ {name}", *names[i + 1 :], mig_level=2) for i, name in enumerate(names)
    ]
    methods += [build_mig_method("+ LZMA (level 4)", mig_level=4)]
    sizes = {
        method.name: [
            measure_method(guest, method, None, paused=True).mib for guest in options.mig_guests
        ]
        for method in methods
    }
    report.data["techniques"] = sizes
    rows = [[name, *(f"{mib:.1f}" for mib in row), ""] for name, row in sizes.items()]
    for method in build_mig_method("all but delta", "delta"), build_mig_method("+ delta"):
        cost = write_rates.measure_bytes_per_page(build_pgbench_load(), method, 25)
        rows.append([method.name, *("" for _ in options.mig_guests), f"{cost:.0f}"])
    columns = [f"{guest}, MiB" for guest in options.mig_guests]
    report.add_table("What each technique adds", ["", *columns, "page dirtied again, bytes"], rows)


def measure_unshaped_link(options: argparse.Namespace, report: Report) -> None:
    """Stock runs without free page hints, which would only add time here."""
    rows = []
    for guest in options.mig_guests:
        methods = [build_zstd_method(1, hints=False), build_mig_method("MiG")]
        times = {method.name: Samples() for method in methods}
        for method in interleave(methods, options.repeats):
            print_progress(f"{guest}, {method.name}, direct")
            with create_test_host() as test_host:
                times[method.name].append(
                    measure_direct(
                        test_host, method.start(test_host, get_warm_template(guest)), method
                    ).seconds
                )
        stock_times, mig_times = times.values()
        rows.append([guest, f"{stock_times:.2f}", f"{mig_times:.2f}"])
        report.data[f"{guest} unshaped"] = times
        report.check_at_most(
            f"Unshaped link: time against stock ({guest})",
            mig_times.median / stock_times.median,
            1.2,
        )
    report.add_table("Seconds on an unshaped link", ["", "multifd zstd 1", "MiG"], rows)


PARTS = {
    "slow": measure_slow_links,
    "techniques": measure_techniques,
    "writes": measure_write_rates,
    "unshaped": measure_unshaped_link,
}


def run(options: argparse.Namespace, report: Report) -> None:
    for part in options.mig_parts:
        PARTS[part](options, report)
