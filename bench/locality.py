"""Restores from a traced image: first reply, the order of its pages, and clones."""

import argparse
import dataclasses
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import BUILD, PATCHED, VM, Config, Json, Template, TestHost, wait_migration
from harness.checkpoint import snapshot_disk, start_live_save
from harness.cli import run_halite
from harness.program import GuestProgram

from .lib import volume
from .lib.checkpoint import Checkpoint
from .lib.guests import MEMORY, create_test_host, get_warm_template
from .lib.methods import HALITE, MMAP, Method
from .lib.options import add_selection
from .lib.report import Report, print_progress
from .lib.samples import Samples, interleave
from .restore import JOB

PARTS = ("reply", "order", "clones")
CLONES = 10
OTHER_PAGE = "/other.html"
TRACED_JOB = "pgbench --no-vacuum --select-only --random-seed=11 --transactions=1000"
STRIDE_START = """
    cd /dev/shm && mkfifo go done && { ./stride <>go 1<>done & } && read -r _ <done
"""
STRIDE_JOB = "echo >/dev/shm/go && read -r _ </dev/shm/done"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "--locality", PARTS)


@dataclasses.dataclass(frozen=True)
class TracedMethod(Method):
    """A background snapshot, with one HTTP request and then `job` in its trace."""

    job: str = ":"

    def save(self, vm: VM, image: Path) -> None:
        frozen_disks = []
        vm.qmp("cont")
        vm.set_parameters(**self.save_parameters)
        start_live_save(
            vm, f"file:{image / 'state'}", lambda: frozen_disks.append(snapshot_disk(vm))
        )
        vm.http_get()
        vm.run(self.job)
        wait_migration(vm)
        vm.disk = frozen_disks[0]


def build_traced_method(job: str, milliseconds: int) -> TracedMethod:
    parameters = {"halite-trace-time": milliseconds, "halite-buffer-size": 1 << 30}
    return TracedMethod("halite, traced", PATCHED, ("halite",), parameters, job=job)


def get_stride_template() -> Template:
    stride = GuestProgram("stride", BUILD / "bench")
    # The source code is part of the Template's cache key, so a change rebuilds the Template.
    setup = f": <<'END'\n{stride.source.read_text()}END\n{stride.install}{STRIDE_START}"
    return Template(Config(memory=MEMORY, vcpus=4, args=stride.args), BUILD / "cache", setup)


def measure_first_reply(repeats: int, report: Report, cases: list[Checkpoint]) -> None:
    pairs = [(case, path) for case in cases for path in ("/", OTHER_PAGE)]
    times = {(case.method.name, path): Samples() for case, path in pairs}
    for case, path in interleave(pairs, repeats):
        case.measure_restore(path=path)
        times[case.method.name, path].append(case.results["reply"][-1])
    report.data["reply"] = {f"{name} {path}": value for (name, path), value in times.items()}
    names = [case.method.name for case in cases]
    report.add_table(
        "First reply from the cloud disk, cold cache, seconds from exec",
        ["", "the traced page", "another page"],
        ([name, f"{times[name, '/']:.3f}", f"{times[name, OTHER_PAGE]:.3f}"] for name in names),
    )
    for path in "/", OTHER_PAGE:
        ratio = times[MMAP.name, path].median / times[names[-1], path].median
        report.check_at_least(f"first reply for {path}, times sooner than mmap", ratio, 6)


def measure_clones(repeats: int, report: Report, cases: list[Checkpoint]) -> None:
    def measure_all_replies(case: Checkpoint) -> float:
        with create_test_host() as test_host, ThreadPoolExecutor(CLONES) as pool:
            disks = case.prepare(test_host, CLONES)
            start = time.monotonic()
            list(pool.map(lambda disk: case.start(test_host, disk).resume().http_get(), disks))
            return time.monotonic() - start

    times = {case.method.name: Samples() for case in cases}
    for case in interleave(cases, repeats):
        times[case.method.name].append(measure_all_replies(case))
    report.data["clones"] = times
    report.add_table(
        f"{CLONES} clones from the cloud disk, cold cache",
        ["", "seconds until all have replied"],
        ([name, f"{value:.2f}"] for name, value in times.items()),
    )
    ratio = times[MMAP.name].median / times[cases[-1].method.name].median
    report.check_at_least(f"{CLONES} clones, times sooner than mmap", ratio, 4)


def count_demand_faults(case: Checkpoint, job: str) -> Json:
    """As in the paper, nothing is loaded in the background."""
    with create_test_host() as test_host:
        vm = case.start(test_host, *case.prepare(test_host), halite_record_time=600_000)
        vm.resume().run(job)
        return dict(vm.qmp("query-halite"))


def measure_orders(repeats: int, report: Report, name: str, case: Checkpoint, job: str) -> None:
    """Measure one checkpoint in three page orders.  The original image is restored last."""
    image = case.image / "state"
    counters, times = {}, {}
    with create_test_host() as test_host:
        original = shutil.copyfile(image, test_host.directory / "traced")
        for kind in "random", "physical", "traced":
            if kind == "traced":
                shutil.copyfile(original, image)
            else:
                run_halite("repack", "--order", kind, original, image, check=True)
            counters[kind] = count_demand_faults(case, job)
            for _ in range(repeats):
                case.measure_restore(job)
            times[kind] = Samples(case.results["job"][-repeats:])
            print_progress(f"{name}, {kind}: {counters[kind]['disk-faults']} disk faults")
    report.data[f"order, {name}"] = {"faults alone": counters, "job": times}

    used = {k: 100 * c["prefetch-hits"] / c["prefetched-pages"] for k, c in counters.items()}
    report.add_table(
        f"Order of the image, {name}, cloud disk",
        ["", "disk faults", "prefetched pages used", "seconds, with the background loader"],
        (
            [kind, str(c["disk-faults"]), f"{used[kind]:.0f}%", f"{times[kind]:.2f}"]
            for kind, c in counters.items()
        ),
    )
    fault_ratio = counters["physical"]["disk-faults"] / counters["traced"]["disk-faults"]
    report.check_at_least(f"{name}: times fewer disk faults than physical order", fault_ratio, 2.1)
    report.check_at_least(f"{name}: prefetched pages used, %", used["traced"], 83)


def create_checkpoint(
    test_host: TestHost, template: Template, method: Method, directory: Path
) -> Checkpoint:
    case = Checkpoint(test_host, template, method, directory)
    case.save(f"seq 1000 >/var/www/html{OTHER_PAGE}")
    return case


def run(options: argparse.Namespace, report: Report) -> None:
    with volume.prepare_disks(["cloud"], report) as disks, create_test_host() as test_host:
        server, cloud = get_warm_template("server"), disks["cloud"]
        traced_case = create_checkpoint(
            test_host, server, build_traced_method(TRACED_JOB, 3000), cloud
        )
        if {"reply", "clones"} & set(options.locality):
            cases = [
                *(create_checkpoint(test_host, server, m, cloud) for m in (MMAP, HALITE)),
                traced_case,
            ]
            if "reply" in options.locality:
                measure_first_reply(options.repeats, report, cases)
            if "clones" in options.locality:
                measure_clones(options.repeats, report, cases)
        if "order" in options.locality:
            measure_orders(options.repeats, report, "pgbench", traced_case, JOB)
            stride = create_checkpoint(
                test_host, get_stride_template(), build_traced_method(STRIDE_JOB, 5000), cloud
            )
            measure_orders(options.repeats, report, "microbenchmark", stride, STRIDE_JOB)
