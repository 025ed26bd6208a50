"""A stock and a patched guest side by side, under the same disk load."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness import BUILD, PATCHED, STOCK, VM, Config, Json, Template
from harness.template import SETUP_TIMEOUT

from .disk_load import DiskLoad, measure_load
from .guests import create_test_host
from .report import Report, print_progress
from .samples import Samples, interleave

Results = dict[str, dict[str, Samples]]  # by variant, then by metric

HEADINGS = {
    "irq": ("interrupts per I/O", ".3f"),
    "iops": ("IOPS", ".0f"),
    "cpu": ("CPU per I/O, us", ".0f"),
    "p99": ("p99, ms", ".2f"),
    "hash": ("hashed, MB/s", ".2f"),
    "tps": ("transactions/s", ".0f"),
}


class VicFixture:
    """Two copies of one guest.  The one that is not being measured is paused."""

    def __init__(self, stock: VM, patched: VM) -> None:
        self._stock, self._patched = stock, patched

    def _set_properties(self, properties: Json) -> Json:
        """Set the controller's `properties`, and return their previous values."""
        previous = {}
        for name, value in properties.items():
            previous[name] = self._patched.qmp("qom-get", path="hba", property=name)
            self._patched.qmp("qom-set", path="hba", property=name, value=value)
        return previous

    def compare(
        self, load: DiskLoad, variants: dict[str, Json], repeats: int, seconds: float
    ) -> Results:
        """Measure stock, and vic=on with each of the `variants` of its properties."""
        print_progress(load.name)
        results: Results = {variant: defaultdict(Samples) for variant in ("stock", *variants)}
        for variant in interleave(list(results), repeats):
            vm = self._stock if variant == "stock" else self._patched
            previous = self._set_properties({"vic": True} | variants.get(variant, {}))
            vm.qmp("cont")
            for metric, value in measure_load(vm, load, seconds).items():
                results[variant][metric].append(value)
            vm.qmp("stop")
            self._set_properties(previous)
        return results


def _pin_threads(vm: VM) -> None:
    """Pin the loaded vCPU and the iothread to different CPUs: sharing changes IOPS severalfold."""
    cpus = sorted(os.sched_getaffinity(0))
    threads = vm.qmp("query-cpus-fast")[0], vm.qmp("query-iothreads")[0]
    for thread, cpu in zip(threads, (cpus[0], cpus[-1]), strict=True):
        os.sched_setaffinity(thread["thread-id"], {cpu})


@contextmanager
def start_fixture(config: Config, warm_up: str) -> Iterator[VicFixture]:
    template = Template(config, BUILD / "cache", warm_up)
    with create_test_host() as test_host:
        vms = []
        for qemu in STOCK, PATCHED:
            vms.append(template.start(test_host, qemu=qemu))
            _pin_threads(vms[-1])
            vms[-1].run(warm_up, SETUP_TIMEOUT)  # each copy starts with an empty TCG code cache
            vms[-1].qmp("stop")
        yield VicFixture(*vms)


def get_ratio(results: Results, variant: str, metric: str) -> float:
    """Return the median `metric` of `variant` divided by stock's."""
    return results[variant][metric].median / results["stock"][metric].median


def report_results(
    report: Report, title: str, measured: dict[str, Results], metrics: Sequence[str]
) -> None:
    def format_cell(results: Results, variant: str, metric: str) -> str:
        if metric not in results[variant]:
            return "-"
        text = format(results[variant][metric], HEADINGS[metric][1])
        return text if variant == "stock" else f"{text} x{get_ratio(results, variant, metric):.2f}"

    report.data[title] = measured
    report.add_table(
        f"{title}: median (min-max), and times stock's",
        ["load", "", "delayed", *(HEADINGS[metric][0] for metric in metrics)],
        (
            [name, variant, f"{results[variant]['delayed'].median:.0%}"]
            + [format_cell(results, variant, metric) for metric in metrics]
            for name, results in measured.items()
            for variant in results
        ),
    )
