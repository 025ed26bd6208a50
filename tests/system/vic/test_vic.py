"""Which completions vIC delays, and its properties."""

import pytest
import vic_guest
from vic_guest import (
    CONTROLLERS,
    DISKS,
    build_fio_command,
    parse_fio_jobs,
    query_queues,
    set_vic_properties,
    sum_counter,
)

from harness import Config, QmpError, wait_for
from harness.accel import NESTED
from harness.throttle import set_io_throttle

RANGES = {
    "vic-cif-threshold": (2, 1024),
    "vic-iops-threshold": (1, 10_000_000),
    "vic-epoch-ms": (1, 60_000),
    "vic-deadline-us": (1, 1_000_000),
    "vic-min-interval-us": (0, 1_000_000),
    "vic-disk-depth": (1, 1024),
}


def read_blocks(vm, count, options="", disks=DISKS):
    """Read `count` blocks of each disk."""
    command = build_fio_command(
        f"--rw=randread --norandommap --io_size={4 * count}k {options}", disks
    )
    for job in parse_fio_jobs(vm.run(command, vic_guest.PROGRESS_TIMEOUT)).values():
        assert job["read"]["total_ios"] == count


def count_interrupts(vm):
    """Return the guest's interrupt count for each request queue, by the disk that uses it."""
    rows = [line.split() for line in vm.run("grep request /proc/interrupts").splitlines()]
    return {disk: int(row[1]) + int(row[2]) for disk, row in zip(DISKS, rows, strict=True)}


@pytest.mark.parametrize(("policy", "ratio"), [("adaptive", 0.4), ("paper", 0.85)])
def test_every_kind_of_queue_takes_fewer_interrupts(vm, policy, ratio):
    # A rate that an overloaded guest sustains on all disks, so that their queues stay full.
    iops = 20 if NESTED else 40
    for disk in DISKS:
        set_io_throttle(vm, disk, iops)
    set_vic_properties(vm, policy=policy, iops_threshold=1, disk_depth=4)
    set_vic_properties(vm, epoch_ms=2_000 // iops, deadline_us=20_000_000 // iops)
    before = count_interrupts(vm)
    read_blocks(vm, 200)
    after = count_interrupts(vm)
    for disk, queue in query_queues(vm).items():
        assert queue["completions"] == 200 and queue["held"] == queue["in-flight"] == 0
        assert 0 < after[disk] - before[disk] <= queue["deliveries"] < 200 * ratio, disk


def test_full_packed_ring_is_signalled(vm):
    """After exactly one wrap of the ring, EVENT_IDX alone would suppress the interrupt."""
    set_vic_properties(vm, iops_threshold=1, epoch_ms=1, deadline_us=20_000)
    read_blocks(vm, 3000, "--iodepth=64", ["iothread-0"])
    assert query_queues(vm)["iothread-0"]["timeouts"]


def test_depth_one_is_never_delayed(vm):
    for policy in "adaptive", "paper":
        set_vic_properties(vm, policy=policy, iops_threshold=1, epoch_ms=10)
        read_blocks(vm, 300, "--iodepth=1")
    assert sum_counter(vm, "completions") >= 2 * 300 * len(DISKS)
    assert sum_counter(vm, "delayed") == 0


def test_deep_queue_with_low_iops_is_never_delayed(vm):
    set_io_throttle(vm, "mapping-0", 400)
    for policy in "adaptive", "paper":
        set_vic_properties(vm, policy=policy)
        read_blocks(vm, 500, "--iodepth=128", ["mapping-0"])
    assert query_queues(vm)["mapping-0"]["completions"] >= 1000
    assert sum_counter(vm, "delayed") == 0


def test_deadline_is_met_when_all_other_commands_stall(vm):
    """Each controller gets eight reads that never end, and then a depth-1 job on that queue."""
    stalled = [f"{controller}-1" for controller in CONTROLLERS]
    others = [f"{controller}-0" for controller in CONTROLLERS]
    for disk in stalled:
        set_io_throttle(vm, disk, bps=1)
    stall = build_fio_command("--rw=randread --iodepth=8", stalled).replace(
        "allowed=1", "allowed=0"
    )
    vm.run(f"{stall} &")
    wait_for(lambda: all(query_queues(vm)[disk]["in-flight"] == 8 for disk in others), "the stall")

    for policy in "adaptive", "paper":
        set_vic_properties(vm, policy=policy, iops_threshold=1, epoch_ms=10, disk_depth=1)
        before = query_queues(vm)
        read_blocks(vm, 200, "--iodepth=1", others)
        for disk in others:
            queue = query_queues(vm)[disk]
            assert queue["in-flight"] == 8 and queue["held"] == 0
            assert queue["timeouts"] - before[disk]["timeouts"] > 20, disk


@pytest.fixture
def start_firmware_machine(test_host):
    """start_firmware_machine(*args) starts a paused VM without a guest OS."""
    return lambda *args: test_host.start(Config(guest=None, args=args), paused=True)


def test_vic_is_off_by_default(start_firmware_machine):
    vm = start_firmware_machine(
        "-device", "virtio-scsi-pci,id=a", "-device", "virtio-scsi-pci,id=b,vic=on"
    )
    states = {d["path"].split("/")[3]: (d["enabled"], d["policy"]) for d in vm.qmp("query-vic")}
    assert states == {"a": (False, "adaptive"), "b": (True, "adaptive")}
    assert vm.qmp("qom-get", path="b", property="vic-deadline-us") == 500


def test_out_of_range_properties_are_rejected(start_firmware_machine):
    vm = start_firmware_machine("-device", "virtio-scsi-pci,id=hba,vic=on")
    for name, (minimum, maximum) in RANGES.items():
        for value in minimum, maximum:
            vm.qmp("qom-set", path="hba", property=name, value=value)
        for value in minimum - 1, maximum + 1, (1 << 32) + minimum, 1.5, "soon":
            with pytest.raises(QmpError, match=f"'{name}' .* from {minimum} to {maximum}$"):
                vm.qmp("qom-set", path="hba", property=name, value=value)
        assert vm.qmp("qom-get", path="hba", property=name) == maximum


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("vic-deadline-us=0", "'vic-deadline-us' must be an integer from 1 to 1000000"),
        ("vic-epoch-ms=1s", "'vic-epoch-ms' must be an integer from 1 to 60000"),
        ("vic-policy=Paper", "'vic-policy' must be 'adaptive' or 'paper'"),
        ("vic=maybe", "'vic' expects 'on' or 'off'"),
    ],
)
def test_invalid_device_options_are_rejected(start_firmware_machine, option, message):
    vm = start_firmware_machine("-device", f"virtio-scsi-pci,{option}")
    assert vm.wait_exit() == 1
    assert message in vm.read_stderr()
