"""Every feature against stock QEMU's best, on guests that were not used for tuning."""

import argparse
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from harness import BUILD, PATCHED, STOCK, Config, Template, save
from harness.units import MIB

from .lib import volume
from .lib.checkpoint import Checkpoint
from .lib.files import sync_file
from .lib.guests import MEMORY, WARM_UP_SCRIPTS, create_test_host
from .lib.methods import HALITE, MAPPED_RAM, MMAP, SNAPSHOTS
from .lib.migration_runs import MigrationMethod, build_zstd_method, measure_direct
from .lib.options import add_selection
from .lib.report import Report, print_progress
from .lib.samples import Timings, interleave
from .restore import JOB as SELECTS

GIGABIT = 125_000_000
PATCHED_METHODS = "halite", "MiG"


@dataclasses.dataclass(frozen=True)
class Guest:
    setup: str
    job: str  # after a restore
    config: Config

    def get_template(self) -> Template:
        return Template(self.config.replace(qemu=STOCK), BUILD / "cache", self.setup)


def build_memcheck_guest(memory: int, mib: int, guest: str = "small") -> Guest:
    """Return a guest with `mib` MiB of memcheck's pages, whose job verifies all of them."""
    setup = f"memcheck start -m {mib} -r 1 && memcheck pause"
    return Guest(setup, "memcheck verify", Config(guest=guest, memory=memory))


_RANDOM = """
    mount -o remount,size=1600m /dev/shm
    fio --name=r --filename=/dev/shm/r --size=1500m --rw=write --bs=1m --refill_buffers
"""
_FILES = """
    mkdir /files && cd /files
    cat /usr/bin/* /usr/lib/*/*.so.*.* 2>/dev/null | head -c 90M | split -a 5 -b 1500
    sync; echo 1 >/proc/sys/vm/drop_caches
    ls | xargs -P 8 -n 1000 cat >/dev/null
"""
_READ_FILES = "cat /files/xaa[a-f]* >/dev/null"
_ORDERS = "busybox nc 127.0.0.1 7000 </dev/null"
_JVM = f"""
    java -Xms1200m -Xmx1200m -XX:+UseG1GC -cp /guest Orders >/dev/null 2>&1 &
    until {_ORDERS}; do sleep 1; done
    for _ in 1 2 3 4 5; do {_ORDERS}; done
"""
_SERVER = (WARM_UP_SCRIPTS / "server").read_text()

GUESTS = {
    "256-mib": build_memcheck_guest(256, 160),
    "8-gib": build_memcheck_guest(8192, 6500),
    "16-gib": build_memcheck_guest(16384, 13000),
    "random": Guest(_RANDOM, "cat /dev/shm/r >/dev/null", Config(memory=MEMORY)),
    "files": Guest(_FILES, _READ_FILES, Config(memory=512)),
    "jvm": Guest(_JVM, _ORDERS, Config(guest="jvm", memory=MEMORY)),
    "8-vcpus": Guest(_SERVER, SELECTS, Config(guest="server", memory=MEMORY, vcpus=8)),
    "i386": build_memcheck_guest(MEMORY, 800, "i386"),
}

# A metric's name, and its value for each method
Row = tuple[str, dict[str, float]]


def measure_restore(template: Template, job: str, disk: Path, repeats: int) -> Iterator[Row]:
    results = {}
    # One image at a time: a large guest's would fill the disk.
    for method in MAPPED_RAM, MMAP, HALITE:
        with create_test_host() as test_host:
            case = Checkpoint(test_host, template, method, disk)
            for _ in range(repeats):
                case.save()
                case.measure_restore(job)
            results[method.name] = case.results
    for key in "size", "save", "reply", "job":
        yield key, {name: result[key].median for name, result in results.items()}


def measure_snapshot(template: Template, disk: Path, repeats: int) -> Iterator[Row]:
    times = Timings()
    for name in interleave(list(SNAPSHOTS), repeats):
        qemu, capabilities = SNAPSHOTS[name]
        with create_test_host() as test_host:
            test_host.callback((disk / "snapshot").unlink, missing_ok=True)
            vm = template.start(test_host, qemu=qemu)
            with times.measure(name):
                save(vm, disk / "snapshot", *capabilities)
                sync_file(disk / "snapshot")
    yield "snapshot", {name: seconds.median for name, seconds in times.items()}


def measure_migration(template: Template, rate: int | None, repeats: int) -> Iterator[Row]:
    """MiG as `halite enable` sets it, with the channels of `virsh migrate --parallel`."""
    methods = [
        build_zstd_method(1, hints=False),
        MigrationMethod("MiG", ("multifd",), {"mig_auto": True}, qemu=PATCHED),
    ]
    methods += [build_zstd_method(3)] if rate else [MigrationMethod("multifd", ("multifd",), {})]
    times, sizes = Timings(), Timings()
    for method in interleave(methods, repeats):
        with create_test_host() as test_host:
            result = measure_direct(test_host, method.start(test_host, template), method, rate)
        times[method.name].append(result.seconds)
        sizes[method.name].append(result.mib)
    if rate:
        yield "bytes", {name: mib.median for name, mib in sizes.items()}
    yield "time", {name: seconds.median for name, seconds in times.items()}


def fits_in_memory_twice(guest: Guest) -> bool:
    return 2 * guest.config.memory * MIB < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


LINKS = {"gigabit": GIGABIT, "unshaped": None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "--guests", GUESTS)
    add_selection(parser, "--features", ["restore", "snapshot", "migration"])
    add_selection(parser, "--disks", volume.DISKS)
    add_selection(parser, "--links", LINKS)


def prefix_rows(prefix: str, rows: Iterator[Row]) -> Iterator[Row]:
    return ((f"{prefix}: {key}", values) for key, values in rows)


def measure_guest(
    options: argparse.Namespace, guest: Guest, disks: dict[str, Path]
) -> Iterator[Row]:
    template = guest.get_template()
    for disk, directory in disks.items():
        if "restore" in options.features:
            yield from prefix_rows(
                f"{disk} disk", measure_restore(template, guest.job, directory, options.repeats)
            )
        if "snapshot" in options.features:
            yield from prefix_rows(
                f"{disk} disk", measure_snapshot(template, directory, options.repeats)
            )
    if "migration" not in options.features:
        return
    if not fits_in_memory_twice(guest):
        print_progress("not migrated: this host's memory cannot hold the guest twice")
        return
    for link in options.links:
        yield from prefix_rows(
            f"{link} link", measure_migration(template, LINKS[link], options.repeats)
        )


def run(options: argparse.Namespace, report: Report) -> None:
    with volume.prepare_disks(options.disks, report) as disks:
        for name in options.guests:
            rows = []
            report.data[name] = {}
            for key, values in measure_guest(options, GUESTS[name], disks):
                print_progress(
                    f"{name}, {key}: {', '.join(f'{k} {v:.2f}' for k, v in values.items())}"
                )
                report.data[name][key] = dict(values)
                patched = next(
                    values.pop(method_name)
                    for method_name in PATCHED_METHODS
                    if method_name in values
                )
                best_name = min(values, key=values.__getitem__)
                best = values[best_name]
                rows.append(
                    [key, best_name, f"{best:.2f}", f"{patched:.2f}", f"{best / patched:.2f}"]
                )
                report.check_at_least(f"{name}, {key}: gain", best / patched, 1)
            columns = ["", "stock's best", "", "ours", "gain"]
            report.add_table(f"The {name} guest, in seconds or MiB", columns, rows)
