"""A guest with one virtio-scsi controller of each kind, and verifying fio on all their disks."""

import errno
import json
import os
import random
import time
from pathlib import Path

from harness import PATCHED, VM, Config, Template, TestHost, wait_for

IOTHREAD_MAPPING = {"iothread-vq-mapping": [{"iothread": "io0"}, {"iothread": "io1"}]}

# These cover every queue execution context, and both ring layouts with and without EVENT_IDX.  One
# ring is no larger than fio's iodepth, so that all its entries can be held at once.
CONTROLLERS = {
    "main-loop": {},
    "vcpu": {"ioeventfd": False, "packed": True, "event_idx": False},
    "iothread": {"iothread": "io0", "packed": True, "virtqueue_size": 16},
    "mapping": {"event_idx": False, **IOTHREAD_MAPPING},
}

# Each controller has one disk per vCPU, and thus per queue.
DISKS = [f"{controller}-{cpu}" for controller in CONTROLLERS for cpu in (0, 1)]
DISK_SIZE = 256 << 10
BLOCK_SIZE = 4096  # fio's default
PROGRESS_TIMEOUT = 60  # seconds without progress

# Hold completions at any IOPS, and so long that the deadline cannot mask a missing flush.
LONG_HOLD_PROPERTIES = {"iops_threshold": 1, "epoch_ms": 10, "deadline_us": 1_000_000}


def get_controller(disk: str) -> str:
    return disk[:-2]


def build_qemu_args(directory: Path, vic: bool = True) -> tuple[str, ...]:
    args = ["-object", "iothread,id=io0", "-object", "iothread,id=io1"]
    for name, properties in CONTROLLERS.items():
        device = {"driver": "virtio-scsi-pci", "id": name, **properties}
        args += ["-device", json.dumps(device | {"vic": True} if vic else device)]
    for disk in DISKS:
        path = directory / f"{disk}.raw"
        path.touch()
        os.truncate(path, DISK_SIZE)
        # The disks of the second vCPU stop the guest on an error; the others report it.
        action = "stop" if disk.endswith("1") else "report"
        args += ["-blockdev", f"file,node-name=file-{disk},filename={path}"]
        args += ["-blockdev", f"raw,node-name=raw-{disk},file=file-{disk}"]
        device = {"driver": "scsi-hd", "id": disk, "serial": disk, "drive": f"raw-{disk}"}
        device |= {"bus": f"{get_controller(disk)}.0", "scsi-id": int(disk[-1]), "rerror": action}
        args += ["-device", json.dumps(device)]
    return tuple(args)


def build_link_command(count: int) -> str:
    """Return a shell command that waits for `count` disks, and links each as /dev/SERIAL."""
    return f"""
        until [ $(ls /sys/block | grep -c ^sd) = {count} ]; do sleep 0.05; done
        for disk in /sys/block/sd*; do
            ln -sf ${{disk##*/}} /dev/$(tail -c +5 $disk/device/vpd_pg80)
        done"""


def start_guest(test_host: TestHost, template_cache: Path) -> VM:
    template_cache.mkdir(exist_ok=True)
    template_args = tuple(
        arg.replace(".raw", ".raw,locking=off") for arg in build_qemu_args(template_cache)
    )
    template = Template(
        Config(machine="pc", args=template_args), template_cache, build_link_command(len(DISKS))
    )
    return template.start(test_host, qemu=PATCHED, args=build_qemu_args(test_host.directory))


def set_vic_properties(vm: VM, controllers=CONTROLLERS, **properties) -> None:
    """Set vIC's properties.  This flushes the held completions: see wait_delivered()."""
    for controller in controllers:
        for name, value in properties.items():
            name = "vic" if name == "vic" else "vic-" + name.replace("_", "-")
            vm.qmp("qom-set", path=f"/machine/peripheral/{controller}", property=name, value=value)


def query_queues(vm: VM) -> dict[str, dict]:
    """Return query-vic's counters for each queue, by the disk that uses it."""
    return {
        f"{device['path'].split('/')[3]}-{cpu}": queue
        for device in vm.qmp("query-vic")
        for cpu, queue in enumerate(device["queues"])
    }


def sum_counter(vm: VM, counter: str) -> int:
    return sum(queue[counter] for queue in query_queues(vm).values())


def wait_delivered(vm: VM) -> None:
    """Wait until the completions that are held now have been delivered, without a flush."""
    for disk, before in query_queues(vm).items():
        if before["held"]:
            wait_for(
                lambda d=disk, count=before["deliveries"]: (
                    query_queues(vm)[d]["deliveries"] > count
                ),
                f"the delivery of {before['held']} held completions on {disk}",
                PROGRESS_TIMEOUT,
            )


def build_fio_command(options: str, disks=DISKS) -> str:
    """Return a fio command with one job per disk, pinned to that disk's vCPU."""
    jobs = (f"--name={disk} --filename=/dev/{disk} --cpus_allowed={disk[-1]}" for disk in disks)
    return (
        "fio --thread --direct=1 --ioengine=libaio --iodepth=16 --output-format=json"
        f" --disk_util=0 --verify_state_save=0 {options} {' '.join(jobs)}"
    )


def parse_fio_jobs(output: str) -> dict[str, dict]:
    report, _ = json.JSONDecoder().raw_decode(output, output.index("{\n"))
    return {job["jobname"]: job for job in report["jobs"]}


def count_completed_commands(vm: VM) -> dict[str, int]:
    return {
        entry["qdev"]: entry["stats"]["rd_operations"] + entry["stats"]["wr_operations"]
        for entry in vm.qmp("query-blockstats")
        if entry.get("qdev") in DISKS
    }


def wait_progress(vm: VM, disks=DISKS) -> None:
    """Wait until each disk completes more commands than fio's iodepth, which needs interrupts."""
    before = count_completed_commands(vm)
    for disk in disks:
        wait_for(
            lambda d=disk: count_completed_commands(vm)[d] > before[d] + 40,
            f"I/O on {disk}",
            PROGRESS_TIMEOUT,
        )


class Workload:
    """fio writes and verifies until finish(), ignoring I/O errors if `allow_io_errors`."""

    def __init__(self, vm: VM, allow_io_errors: bool = False) -> None:
        seed = int(os.environ.get("HALITE_SEED", random.randrange(1 << 32)))
        print(f"HALITE_SEED={seed}")
        self.random = random.Random(seed)

        verify = "--verify=crc32c"
        if allow_io_errors:
            # Each block is always written with the same bytes, so a failed write changes nothing.
            verify = "--verify=pattern --verify_pattern=%o --continue_on_error=io"
            vm.run(build_fio_command(f"{verify} --rw=write --do_verify=0"))
        command = build_fio_command(f"{verify} --verify_fatal=1 --rw=randwrite --loops=1000000")
        vm.run(f"{command} >/run/fio 2>/run/errors & echo $! >/run/pid")
        wait_progress(vm)

    def wait_random_hold(self, vm: VM, disks=DISKS, controllers=CONTROLLERS) -> None:
        """Return when, after a random time, one of `disks` has completions held."""
        wait_delivered(vm)
        set_vic_properties(vm, controllers, **LONG_HOLD_PROPERTIES)
        time.sleep(self.random.uniform(0.02, 0.3))
        wait_for(
            lambda: any(query_queues(vm)[disk]["held"] for disk in disks),
            "a held completion",
            PROGRESS_TIMEOUT,
        )

    def finish(self, vm: VM, unplugged=(), failing=()) -> dict[str, dict]:
        """Assert that no I/O hangs and no data is corrupt, and return fio's report by disk."""
        wait_progress(vm, [disk for disk in DISKS if disk not in unplugged])
        output = vm.run(
            "read pid </run/pid; kill $pid;"
            " while [ -e /proc/$pid/fd/1 ]; do sleep 0.02; done; cat /run/fio /run/errors",
            PROGRESS_TIMEOUT,
        )
        jobs = parse_fio_jobs(output)
        for disk, job in jobs.items():
            # Linux completes reads of an unplugged disk with 0 bytes, and fio verifies those too.
            empty_reads = job["read"]["io_bytes"] < job["read"]["total_ios"] * BLOCK_SIZE
            if not (disk in unplugged and empty_reads):
                errors = job["error"], job.get("first_error")
                assert errno.EILSEQ not in errors, f"{disk}: bad data"
        for disk in set(DISKS) - {*unplugged, *failing}:
            assert not jobs[disk]["error"] and not jobs[disk].get("total_err"), disk
            assert jobs[disk]["read"]["total_ios"] + jobs[disk]["write"]["total_ios"]
        if vm.config.qemu == PATCHED:
            wait_for(
                lambda: sum_counter(vm, "in-flight") == sum_counter(vm, "held") == 0,
                "idle queues",
                PROGRESS_TIMEOUT,
            )
        return jobs
