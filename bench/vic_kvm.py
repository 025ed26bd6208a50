"""vIC's effect on CPU per I/O under KVM.  Where there is no KVM, it is nested in TCG."""

import argparse
import json
import sys

from harness import Json, get_accelerator, nested

from .lib.disk_load import (
    FIO_WARM_UP,
    PGBENCH,
    PGBENCH_WARM_UP,
    build_database_config,
    build_fio_load,
    build_null_disk_config,
)
from .lib.options import add_selection, parse_positive_int
from .lib.report import RESULTS_DIRECTORY, Report
from .lib.vic_fixture import Results, get_ratio, report_results, start_fixture

FIO_LOADS = {
    "fast": build_fio_load("fast", 64, ramp_time=0.6),
    "3ms": build_fio_load("3ms", 64, ramp_time=0.6),
    "hash": build_fio_load("fast", 64, ramp_time=0.6, with_cpu_job=True),
}
NESTED_SLOWDOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "--loads", [*FIO_LOADS, "pgbench"])
    parser.set_defaults(loads=[])
    parser.add_argument("--kvm-seconds", type=float, default=3, help="length of a sample (3)")
    parser.add_argument(
        "--slowdown",
        type=parse_positive_int,
        default=1,
        help="also try the deadline times this, and the IOPS threshold over it"
        f" (1; {NESTED_SLOWDOWN} when nested)",
    )


def _run_nested(options: argparse.Namespace, report: Report) -> None:
    slowdown = options.slowdown if options.slowdown > 1 else NESTED_SLOWDOWN
    command = [sys.executable, "-m", "bench", "vic_kvm", f"--loads={','.join(options.loads)}"]
    command += [f"--repeats={options.repeats}", f"--kvm-seconds={options.kvm_seconds}"]
    if status := nested.run_command([*command, f"--slowdown={slowdown}"], timed=True):
        raise RuntimeError(f"the nested benchmark exited with status {status}")
    report.data["nested"] = json.loads((RESULTS_DIRECTORY / "vic_kvm.json").read_text())


def run(options: argparse.Namespace, report: Report) -> None:
    if get_accelerator() != "kvm":
        if options.loads:
            _run_nested(options, report)
        else:
            print("vic_kvm is not run: there is no KVM.  To nest it, choose --loads.")
        return
    options.loads = options.loads or ["fast"]

    variants: dict[str, Json] = {"vic=on": {}}
    if (slowdown := options.slowdown) > 1:
        variants[f"{slowdown}x slower"] = {
            "vic-deadline-us": 500 * slowdown,
            "vic-iops-threshold": 2000 // slowdown,
        }
    sampling = variants, options.repeats, options.kvm_seconds

    measured: dict[str, Results] = {}
    if loads := [FIO_LOADS[name] for name in options.loads if name in FIO_LOADS]:
        with start_fixture(build_null_disk_config(), FIO_WARM_UP) as fixture:
            for load in loads:
                measured[load.name] = results = fixture.compare(load, *sampling)
                metrics = ["irq", "iops", "cpu", "hash" if load.with_cpu_job else "p99"]
                report_results(report, load.name, {load.name: results}, metrics)
    if "pgbench" in options.loads:
        with start_fixture(build_database_config(), PGBENCH_WARM_UP) as fixture:
            results = fixture.compare(PGBENCH, *sampling)
        report_results(report, "pgbench", {PGBENCH.name: results}, ["irq", "iops", "cpu", "tps"])

    for name, results in measured.items():
        if "hash" not in results["stock"]:
            for variant in variants:
                saved = 100 * (1 - get_ratio(results, variant, "cpu"))
                report.check_at_least(f"{name}, {variant}: percent less CPU per I/O", saved, 18)
