"""One report from the benchmarks' files: JSON, and charts."""

import json
import statistics
from collections.abc import Callable, Iterable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness import Json
from harness.units import MIB

from .report import RESULTS_DIRECTORY, print_targets

median = statistics.median


def plot_headlines(axes: Axes, results: Json) -> None:
    def get_restore_ratio(metric: str) -> float:
        cases = {name: median(c[metric]) for name, c in results["restore"]["data"]["cloud"].items()}
        halite = cases.pop("halite")
        return float(min(cases.values()) / halite)

    def get_migration_ratio(metric: str) -> float:
        methods = results["mig"]["data"]["desktop 100"]
        best = min(result[metric] for name, result in methods.items() if not name.startswith("MiG"))
        return float(best / methods["MiG, base disk"][metric])

    snapshot = results["snapshot"]["data"]["cloud, 2 GiB"]
    fio = results["vic"]["data"]["The fast disk"]["fast read 64"]
    ratios = {
        "First reply after a restore": get_restore_ratio("reply"),
        "Paused save": get_restore_ratio("save"),
        "Live snapshot": median(snapshot["stock"]["done"]) / median(snapshot["halite"]["done"]),
        "Migration: bytes": get_migration_ratio("mib"),
        "Migration: time": get_migration_ratio("seconds"),
        "Interrupts per I/O": median(fio["stock"]["irq"]) / median(fio["vic=on"]["irq"]),
    }
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt=" %.1fx")
    axes.axvline(1, color="black")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Times better than stock QEMU at its best")


def plot_throughput(axes: Axes, results: Json) -> None:
    for name, points in results["restore"]["data"]["throughput"].items():
        axes.plot(*zip(*points, strict=True), label=name, marker=".")
    axes.set(xlabel="Seconds from QEMU's exec, 125 MiB/s volume", ylabel="pgbench selects a second")
    axes.legend()


def plot_page_types(axes: Axes, results: Json) -> None:
    bars = {
        f"{guest}: {name}": result
        for guest in ("server", "desktop")
        for name, result in results["mig"]["data"][f"{guest} 100"].items()
        if not name.startswith("xbzrle")
    }
    sizes = [
        {t["type"]: t["bytes"] / MIB for t in result["info"]["mig"]["types"]}
        if "mig" in result["info"]
        else {"stock": result["mib"]}
        for result in bars.values()
    ]
    left = [0.0] * len(bars)
    for kind in dict.fromkeys(kind for size in sizes for kind in size if size[kind] > 0.05):
        widths = [size.get(kind, 0) for size in sizes]
        axes.barh(list(bars), widths, left=left, label=kind)
        left = [start + width for start, width in zip(left, widths, strict=True)]
    axes.invert_yaxis()
    axes.set_xlabel("MiB sent at 100 Mbit/s, by page type")
    axes.legend()


def plot_interrupts(axes: Axes, results: Json) -> None:
    for title, loads in results["vic"]["data"].items():
        reads = {name.split()[-1]: load for name, load in loads.items() if " read " in name}
        for variant, style in {"stock": "--", "vic=on": "-"}.items():
            rates = [median(load[variant]["irq"]) for load in reads.values()]
            axes.plot(list(reads), rates, style, label=f"{title}, {variant}", marker=".")
    axes.set(xlabel="Queue depth", ylabel="Interrupts per I/O", ylim=0)
    axes.legend()


# By the name of the SVG file
CHARTS: dict[str, Callable[[Axes, Json], None]] = {
    "headlines": plot_headlines,
    "throughput": plot_throughput,
    "page_types": plot_page_types,
    "interrupts": plot_interrupts,
}


def write_summary(names: Iterable[str]) -> None:
    results = {name: json.loads((RESULTS_DIRECTORY / f"{name}.json").read_text()) for name in names}
    (RESULTS_DIRECTORY / "report.json").write_text(json.dumps(results, indent=1) + "\n")
    print_targets("All targets", [t for result in results.values() for t in result["targets"]])

    environment = results["restore"]
    matplotlib.rcParams["svg.fonttype"] = "none"
    for chart_name, plot in CHARTS.items():
        figure = Figure(figsize=(7, 3.2), layout="constrained")
        axes = figure.subplots()
        plot(axes, results)
        axes.set_title(
            f"{environment['accelerator'].upper()}, {environment['host']['cpus']} cores",
            loc="right",
        )
        figure.savefig(
            RESULTS_DIRECTORY / f"{chart_name}.svg", metadata={"Date": None, "Creator": None}
        )
    print(f"\nWrote report.json and {len(CHARTS)} charts to {RESULTS_DIRECTORY}")
