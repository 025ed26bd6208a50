"""A file system with a cloud volume's performance: a loop device with I/O limits."""

import contextlib
import itertools
import mmap
import os
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.cgroup import CGROUP_ROOT, get_own_cgroup
from harness.root import run_as_root, write_as_root
from harness.units import MIB

from .files import evict_from_page_cache, read_into_page_cache, sync_file
from .guests import create_test_host
from .report import Report

BYTES_PER_SECOND = 125 * MIB
IOPS = 3000
SIZE = 16 << 30  # sparse
READ_AHEAD_KB = 128  # a virtio or NVMe disk's default; a loop device's varies with the kernel
DISKS = ("cloud", "fast")

PROBE_BYTES = 192 * MIB
PROBE_READS = 6000
PROBE_THREADS = 8
# The kernel's throttle allows bursts of 0.1 s.
TOLERANCE = 1.25


def _limit_v1(stack: contextlib.ExitStack, device: str) -> None:
    """Background write-back is charged to the root group, so that needs the limits too."""
    limits = {"bps": BYTES_PER_SECOND, "iops": IOPS}
    groups = {"", get_own_cgroup("blkio")}
    for group, direction, unit in itertools.product(groups, ("read", "write"), limits):
        path = CGROUP_ROOT / "blkio" / group / f"blkio.throttle.{direction}_{unit}_device"
        write_as_root(path, f"{device} {limits[unit]}")
        stack.callback(write_as_root, path, f"{device} 0")


def _limit_v2(stack: contextlib.ExitStack, device: str) -> None:
    """Move into a new group.  Its write-back is charged to it only with the memory controller."""
    group = CGROUP_ROOT / f"halite-bench-{os.getpid()}"
    original_group = CGROUP_ROOT / get_own_cgroup("")
    write_as_root(CGROUP_ROOT / "cgroup.subtree_control", "+io +memory")
    run_as_root("mkdir", group)
    stack.callback(run_as_root, "rmdir", group)
    rate = BYTES_PER_SECOND
    write_as_root(group / "io.max", f"{device} rbps={rate} wbps={rate} riops={IOPS} wiops={IOPS}")
    write_as_root(group / "cgroup.procs", os.getpid())
    stack.callback(write_as_root, original_group / "cgroup.procs", os.getpid())


@contextlib.contextmanager
def mount_cloud_volume() -> Iterator[Path]:
    """Yield a directory that is throttled for this process and its children.  Needs sudo."""
    with create_test_host() as test_host:
        backing, mount = test_host.directory / "volume.img", test_host.directory / "volume"
        mount.mkdir()
        with backing.open("wb") as file:
            file.truncate(SIZE)
        features = f"root_owner={os.getuid()}:{os.getgid()},lazy_itable_init=0,lazy_journal_init=0"
        run_as_root("mke2fs", "-q", "-t", "ext4", "-N", "1024", "-E", features, backing)

        # Without direct I/O, the backing file's page cache would serve the cold reads.
        loop = run_as_root("losetup", "--find", "--show", "--direct-io=on", backing)
        test_host.callback(run_as_root, "losetup", "--detach", loop)
        run_as_root("mount", loop, mount)
        test_host.callback(run_as_root, "umount", mount)

        sysfs = Path("/sys/block", Path(loop).name)
        read_ahead = sysfs / "queue/read_ahead_kb"
        test_host.callback(write_as_root, read_ahead, read_ahead.read_text())
        write_as_root(read_ahead, READ_AHEAD_KB)
        device = (sysfs / "dev").read_text().strip()
        (_limit_v1 if (CGROUP_ROOT / "blkio").exists() else _limit_v2)(test_host, device)
        yield mount


def _read_random_pages(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    with open(fd, "rb"), mmap.mmap(-1, mmap.PAGESIZE) as aligned:
        for _ in range(PROBE_READS // PROBE_THREADS):
            os.preadv(fd, [aligned], random.randrange(0, PROBE_BYTES, mmap.PAGESIZE))


def measure_disk(directory: Path) -> tuple[float, float, float]:
    """Return buffered write and read rates in bytes per second, and random read IOPS."""
    path = directory / "probe"
    data = os.urandom(MIB) * (PROBE_BYTES // MIB)
    start = time.monotonic()
    path.write_bytes(data)
    sync_file(path)
    write_seconds = time.monotonic() - start

    evict_from_page_cache(path)
    start = time.monotonic()
    read_into_page_cache(path)
    read_seconds = time.monotonic() - start

    start = time.monotonic()
    with ThreadPoolExecutor(PROBE_THREADS) as pool:
        list(pool.map(_read_random_pages, [path] * PROBE_THREADS))
    random_read_seconds = time.monotonic() - start
    path.unlink()
    return (
        PROBE_BYTES / write_seconds,
        PROBE_BYTES / read_seconds,
        PROBE_READS / random_read_seconds,
    )


@contextlib.contextmanager
def prepare_disks(names: list[str], report: Report) -> Iterator[dict[str, Path]]:
    """Yield a directory on each of the DISKS in `names`, after reporting its measured speed."""
    with create_test_host() as test_host:
        directories = {
            name: test_host.enter_context(mount_cloud_volume())
            if name == "cloud"
            else test_host.directory
            for name in names
        }
        speeds = {name: measure_disk(directory) for name, directory in directories.items()}
        report.add_table(
            "Disks, as measured",
            ["", "write MiB/s", "read MiB/s", "4 KiB reads/s"],
            (
                [name, f"{write / MIB:.0f}", f"{read / MIB:.0f}", f"{iops:.0f}"]
                for name, (write, read, iops) in speeds.items()
            ),
        )
        if "cloud" in speeds:
            write, read, iops = speeds["cloud"]
            if max(write, read) > BYTES_PER_SECOND * TOLERANCE or iops > IOPS * TOLERANCE:
                raise RuntimeError("the kernel does not enforce the cloud volume's limits")
        yield directories
