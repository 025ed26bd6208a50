"""Save and restore measurements for one guest, one method and one disk."""

import collections
import contextlib
import dataclasses
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import (
    VM,
    Json,
    Template,
    TestHost,
    create_overlay,
    get_resident_ram,
    wait_for,
    wait_migration,
)
from harness.ram import get_host_address_range
from harness.units import MIB

from .files import evict_from_page_cache, read_into_page_cache, sync_file
from .guests import create_test_host
from .methods import Method
from .samples import Samples

THROUGHPUT_SECONDS = 11  # duration of the throughput measurement, from QEMU's exec


@contextlib.contextmanager
def _watch_mappings(vm: VM) -> Iterator[list[dict[int, int]]]:
    """Sample the mappings in a thread, because QMP blocks during an eager load."""
    history = [vm.process.get_mappings()]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            history.append(vm.process.get_mappings())

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield history
        finally:
            done.set()
        watcher.result()


class Checkpoint:
    """Each call adds to `results`: times in seconds, and sizes in MiB."""

    def __init__(self, test_host: TestHost, template: Template, method: Method, disk: Path) -> None:
        self.method = method
        self.results: dict[str, Samples] = collections.defaultdict(Samples)
        self.counters: list[Json] = []  # from query-halite
        self.image = Path(test_host.enter_context(tempfile.TemporaryDirectory(dir=disk)))
        self._template = template
        self._overlay = Path(tempfile.mkdtemp(dir=test_host.directory), "saved.qcow2")
        self._pages: dict[str, bytes] = {}

    def to_json(self) -> Json:
        return {**self.results, "query-halite": self.counters}

    def list_files(self) -> list[Path]:
        return list(self.image.iterdir())

    def save(self, setup: str | None = None) -> None:
        """Save a new copy of the guest, paused.  The time ends when the image is on the disk."""
        for path in self.list_files():
            path.unlink()
        with create_test_host() as test_host:
            vm = self.method.start(test_host, self._template)
            if setup:
                vm.run(setup)
            self._pages = {"/": vm.http_get()}
            vm.qmp("stop")
            self.results["source RAM"].append(get_resident_ram(vm) / MIB)
            vm.process.reset_peak_rss()
            rss = vm.process.get_rss()

            start = time.monotonic()
            self.method.save(vm, self.image)
            for path in self.list_files():
                sync_file(path)
            self.results["save"].append(time.monotonic() - start)

            self.results["save memory"].append((vm.process.get_peak_rss() - rss) / MIB)
            self.results["size"].append(
                sum(p.stat().st_blocks * 512 for p in self.list_files()) / MIB
            )
            shutil.move(vm.disk, self._overlay)

    def prepare(self, test_host: TestHost, count: int = 1, cached: bool = False) -> list[Path]:
        """Evict the image or, if `cached`, read it in.  Return `count` overlays for restores."""
        for path in self.list_files():
            (read_into_page_cache if cached else evict_from_page_cache)(path)
        return [
            create_overlay(test_host.directory / f"{n}.qcow2", self._overlay) for n in range(count)
        ]

    def start(self, test_host: TestHost, disk: Path, **parameters: int) -> VM:
        method = dataclasses.replace(
            self.method, load_parameters=self.method.load_parameters | parameters
        )
        return method.restore(test_host, self._template.config, self.image, disk)

    def _query_halite(self, vm: VM) -> Json:
        return dict(vm.qmp("query-halite")) if self.method.is_halite else {}

    def _wait_loaded(self, vm: VM) -> Json:
        wait_for(
            lambda: self._query_halite(vm).get("status") != "loading", "the end of the lazy load"
        )
        counters = self._query_halite(vm)
        if counters and counters["status"] != "completed":
            raise RuntimeError(f"the load did not complete: {counters}")
        return counters

    def measure_restore(
        self, job: str | None = None, cached: bool = False, path: str = "/"
    ) -> None:
        """Restore, get a page over HTTP, then run `job`.  Times count from QEMU's exec."""
        with create_test_host() as test_host:
            vm = self.start(test_host, *self.prepare(test_host, cached=cached))
            page = vm.resume().http_get(path)
            self.results["reply"].append(time.monotonic() - vm.started)
            self.results["read by reply"].append(vm.process.get_bytes_read() / MIB)
            at_reply = self._query_halite(vm)
            if page != self._pages.setdefault(path, page):
                raise RuntimeError(f"the restored guest sent {page!r}, not {self._pages[path]!r}")
            if job:
                vm.run(job)
                self.results["job"].append(time.monotonic() - vm.started)
            if at_end := self._wait_loaded(vm):
                self.counters.append({"reply": at_reply, "end": at_end})

    def measure_throughput(self) -> list[tuple[float, float]]:
        """Return (seconds since QEMU's exec, pgbench selects per second) pairs after a restore."""
        with create_test_host() as test_host:
            vm = self.start(test_host, *self.prepare(test_host)).resume()
            seconds = max(2, round(THROUGHPUT_SECONDS - (time.monotonic() - vm.started)))
            output = vm.run(f"pgbench --no-vacuum --select-only --progress=1 --time={seconds} 2>&1")
            # pgbench's times are relative to its connection.
            start_time = time.monotonic() - vm.started - seconds
        rates = re.findall(r"^progress: ([\d.]+) s, ([\d.]+) tps", output, re.MULTILINE)
        return [
            (0, 0),
            (start_time, 0),
            *((start_time + float(elapsed), float(tps)) for elapsed, tps in rates),
        ]

    def measure_memory(self) -> None:
        """Load all RAM with the guest paused, so that TCG's code cache is not counted."""
        with create_test_host() as test_host:
            idle = test_host.start(
                self._template.config.replace(qemu=self.method.qemu), incoming="defer"
            )
            idle.get_status()
            idle_overhead = idle.process.get_rss() - get_resident_ram(idle)
            idle.kill()

            vm = self.start(test_host, *self.prepare(test_host))
            with _watch_mappings(vm) as history:
                wait_migration(vm)
                self._wait_loaded(vm)
            ram, block = get_resident_ram(vm), get_host_address_range(vm)

            # The peak hides a buffer that is freed before RAM has filled, so report that too.
            non_ram_sizes = [
                sum(rss for start, rss in mappings.items() if start not in block)
                for mappings in history
            ]
            self.results["restored RAM"].append(ram / MIB)
            self.results["restore memory"].append(
                (vm.process.get_peak_rss() - ram - idle_overhead) / MIB
            )
            self.results["restore buffers"].append((max(non_ram_sizes) - idle_overhead) / MIB)
