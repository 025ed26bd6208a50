"""Workloads for a guest's virtio-scsi disk, and their measurement."""

import dataclasses
import json
import re
import statistics
import time
from collections import Counter

from harness import PATCHED, STOCK, VM, Config, wait_for

LATENCIES = {"fast": 0, "3ms": 3_000_000}  # of the null disks, in ns
CONTROLLER = ("-object", "iothread,id=io", "-device", "virtio-scsi-pci,id=hba,iothread=io")


@dataclasses.dataclass(frozen=True)
class DiskLoad:
    name: str
    command: str  # runs until it is killed
    disk: str  # the id of the SCSI disk that it uses
    ramp_time: float  # seconds before measuring: more than an epoch
    with_cpu_job: bool = False  # a CPU-bound job shares its vCPU


def build_null_disk_config() -> Config:
    args = list(CONTROLLER)
    for target, (name, latency) in enumerate(LATENCIES.items()):
        args += ["-blockdev", f"null-co,node-name=n{target},latency-ns={latency}"]
        args += ["-device", f"scsi-hd,id=sd-{name},drive=n{target},scsi-id={target}"]
    return Config(qemu=STOCK, args=tuple(args))


def build_fio_load(
    disk: str, depth: int, kind: str = "read", ramp_time: float = 0.3, with_cpu_job: bool = False
) -> DiskLoad:
    """4 KiB random I/O from one process.  A "burst" waits for all its reads, then issues more."""
    options = {
        "read": "--rw=randread",
        "mixed": "--rw=randrw --rwmixread=70",
        "burst": f"--rw=randread --iodepth_batch={depth} --iodepth_batch_complete_min={depth}",
    }[kind]
    device = f"/dev/$(ls /sys/bus/scsi/devices/0:0:{list(LATENCIES).index(disk)}:0/block)"
    command = (
        f"fio --name=load --thread --filename={device} --direct=1 --ioengine=libaio {options}"
        f" --iodepth={depth} --norandommap --cpus_allowed=0 --time_based --runtime=1h"
        f" --ramp_time={ramp_time * 1000:.0f}ms --disk_util=0 --lat_percentiles=1"
        " --output-format=json"
    )
    return DiskLoad(
        f"{disk} {kind} {depth}" + " + hash" * with_cpu_job,
        command,
        f"sd-{disk}",
        ramp_time,
        with_cpu_job,
    )


FIO_WARM_UP = build_fio_load("fast", 8, "mixed").command.replace("1h", "100ms")


def build_database_config() -> Config:
    """The server guest, with less memory than the size of its tables."""
    return Config(qemu=STOCK, guest="server", memory=320, disk_device="scsi-hd", args=CONTROLLER)


PGBENCH = DiskLoad(
    "pgbench",
    "pgbench --no-vacuum --select-only --protocol=prepared --client=16 --time=3600 --progress=1",
    "disk",
    ramp_time=2,
)
PGBENCH_WARM_UP = "pkill -9 redis-server; pgbench --no-vacuum --select-only --transactions=50"


def _read_host_counters(vm: VM, load: DiskLoad) -> Counter[str]:
    stats = next(s["stats"] for s in vm.qmp("query-blockstats") if s.get("qdev") == load.disk)
    counts = Counter(
        commands=sum(stats[f"{kind}_operations"] for kind in ("rd", "wr", "flush")),
        cpu=vm.process.get_cpu_time_ns(),
        time=time.monotonic_ns(),
    )
    if vm.config.qemu == PATCHED:
        for queue in vm.qmp("query-vic")[0]["queues"]:
            counts["delayed"] += queue["delayed"]
    return counts


def _read_guest_counters(vm: VM, load: DiskLoad) -> Counter[str]:
    files = "/proc/uptime /proc/interrupts /proc/diskstats" + " /run/hash/io" * load.with_cpu_job
    rows = [line.split() for line in vm.run(f"cat {files}").splitlines()]
    cpus = slice(1, 1 + vm.config.vcpus)
    disks = [row for row in rows if len(row) > 18 and row[2].startswith("sd")]
    return Counter(
        interrupts=sum(sum(map(int, row[cpus])) for row in rows if row[-1].endswith("-request")),
        commands=sum(int(row[3]) + int(row[7]) for row in disks),
        hashed=sum(int(row[1]) for row in rows if row[0] == "rchar:"),
        ms=round(float(rows[0][0]) * 1000),
    )


def _parse_load_output(load: DiskLoad, output: str, seconds: float) -> dict[str, float]:
    """Return the metrics that fio or pgbench itself reports in `output`."""
    if load is PGBENCH:
        rates = re.findall(r"^progress: .* ([\d.]+) tps", output, re.MULTILINE)
        return {"tps": statistics.mean(map(float, rates[-max(1, int(seconds)) :]))}
    report, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
    return {"p99": report["jobs"][0]["read"]["lat_ns"]["percentile"]["99.000000"] / 1e6}


def measure_load(vm: VM, load: DiskLoad, seconds: float) -> dict[str, float]:
    idle = _read_host_counters(vm, load)["commands"]
    vm.run(f"{load.command} >/run/output 2>&1 & echo $! >/run/pid")
    wait_for(
        lambda: _read_host_counters(vm, load)["commands"] > idle + 100, f"'{load.name}' to start"
    )
    if load.with_cpu_job:
        vm.run("taskset 1 sha256sum /dev/zero & ln -sfn /proc/$! /run/hash")
    time.sleep(load.ramp_time)

    # The host's interval lies within the guest's, which excludes the cost of the agent commands.
    guest = _read_guest_counters(vm, load)
    host = _read_host_counters(vm, load)
    time.sleep(seconds)
    wait_for(lambda: _read_host_counters(vm, load)["commands"] > host["commands"] + 50, "more I/O")
    host = _read_host_counters(vm, load) - host
    guest = _read_guest_counters(vm, load) - guest

    result = {
        "irq": guest["interrupts"] / guest["commands"],
        "iops": host["commands"] / host["time"] * 1e9,
        "cpu": host["cpu"] / host["commands"] / 1e3,
        "delayed": host["delayed"] / host["commands"],
    }
    if load.with_cpu_job:
        vm.run("kill $(basename $(readlink /run/hash))")
        result["hash"] = guest["hashed"] / guest["ms"] / 1e3
    output = vm.run(
        "read pid </run/pid; kill $pid; while [ -e /proc/$pid/fd/1 ]; do sleep 0.02; done;"
        " cat /run/output"
    )
    return result | _parse_load_output(load, output, seconds)
