"""No operation or failure loses an interrupt while completions are held.

Linux never times out a virtio-scsi command, so a lost interrupt hangs the I/O forever.
"""

import errno
import struct

import pytest
import vic_guest
from vic_guest import (
    CONTROLLERS,
    DISKS,
    Workload,
    query_queues,
    set_vic_properties,
    sum_counter,
    wait_progress,
)

from harness import PATCHED, STOCK, migrate, wait_for
from harness.checkpoint import save_checkpoint
from harness.qtest import Qtest
from harness.throttle import set_io_throttle


@pytest.mark.kvm
def test_stop_and_continue(vm):
    workload = Workload(vm)
    for _ in range(4):
        workload.wait_random_hold(vm)
        vm.qmp("stop")
        assert sum_counter(vm, "held") == sum_counter(vm, "in-flight") == 0
        vm.qmp("cont")
    workload.finish(vm)


def test_enable_and_disable_under_load(vm):
    workload = Workload(vm)
    set_io_throttle(vm, "mapping-0", 300)  # the "paper" policy needs commands queued at the disk
    for policy in "paper", "adaptive":
        set_vic_properties(vm, policy=policy)
        workload.wait_random_hold(vm)
        set_vic_properties(vm, vic=False)
        assert sum_counter(vm, "held") == 0
        completion_count = sum_counter(vm, "completions")
        wait_progress(vm)
        assert sum_counter(vm, "completions") == completion_count
        set_vic_properties(vm, vic=True)
    workload.finish(vm)


def repeat_until_flushed(vm, workload, disk, action):
    """Run `action` while completions of `disk` are held, until it causes a flush."""
    for _ in range(20):
        workload.wait_random_hold(vm, [disk])
        before = query_queues(vm)[disk]["flushes"]
        action(disk)
        if query_queues(vm)[disk]["flushes"] > before:
            return
    pytest.fail(f"{disk} was never flushed")


def test_drain_by_a_block_job(vm):
    def run_backup_job(disk):
        vm.qmp("blockdev-backup", job_id="job", device=f"raw-{disk}", target="sink", sync="full")
        assert "error" not in vm.wait_event("BLOCK_JOB_COMPLETED")["data"]

    workload = Workload(vm)
    vm.qmp("blockdev-add", driver="null-co", node_name="sink", size=vic_guest.DISK_SIZE)
    for controller in CONTROLLERS:
        repeat_until_flushed(
            vm, workload, f"{controller}-{workload.random.randrange(2)}", run_backup_job
        )
    workload.finish(vm)


def test_logical_unit_reset(vm):
    workload = Workload(vm)
    for controller in CONTROLLERS:
        workload.wait_random_hold(vm)
        # SG_SCSI_RESET of the device, without escalation
        script = 'open(D, "+<", $ARGV[0]) and ioctl(D, 0x2284, $how = pack("i", 0x101)) or die $!'
        vm.run(f"perl -e '{script}' /dev/{controller}-0", vic_guest.PROGRESS_TIMEOUT)
    workload.finish(vm)


@pytest.mark.slow
def test_system_reset(vm):
    workload = Workload(vm)
    workload.wait_random_hold(vm)
    vm.qmp("system_reset")
    vm.wait_event("RESET")
    assert sum_counter(vm, "held") == 0
    set_vic_properties(vm, deadline_us=500)
    wait_for(lambda: "guest ready" in vm.read_console(), "the reboot")
    vm.run(vic_guest.build_link_command(len(DISKS)))
    Workload(vm).finish(vm)


class ControlQueue:
    """Sends task management requests on the idle control queue, as Linux never aborts commands.

    It needs a split ring without EVENT_IDX, on which the reply's interrupt can be suppressed.
    """

    def __init__(self, test_host, vm, controller):
        self._vm = vm
        self._path = f"/machine/peripheral/{controller}/virtio-backend"
        (pci,) = (d for d in vm.qmp("query-pci")[0]["devices"] if d["qdev_id"] == controller)
        self._doorbell = next(r["address"] for r in pci["regions"] if r["bar"] == 4) + 0x3000

        self._send = Qtest(test_host, vm).send

    def _write(self, address, layout, *values):
        data = struct.pack(layout, *values)
        self._send(f"write {address} {len(data)} 0x{data.hex()}")

    def _query_status(self):
        return self._vm.qmp("x-query-virtio-queue-status", path=self._path, queue=0)

    def abort_task_set(self, disk):
        ring = self._query_status()
        table, avail, index = ring["vring-desc"], ring["vring-avail"], ring["used-idx"]
        request, response = table + 64, table + 128  # in descriptors that are not in use
        self._write(request, "<II8BQ", 0, 1, 1, int(disk[-1]), 0x40, 0, 0, 0, 0, 0, 0)
        self._write(response, "B", 0xFF)
        self._write(table, "<QIHHQIHH", request, 24, 1, 1, response, 1, 2, 0)
        self._write(avail + 4 + 2 * index, "<H", 0)
        self._write(avail, "<HH", 1, index + 1)
        self._send(f"writew {self._doorbell} 0")
        wait_for(
            lambda: self._query_status()["used-idx"] > index,
            "the abort",
            vic_guest.PROGRESS_TIMEOUT,
        )
        assert int(self._send(f"readb {response}")[0], 16) == 0


def test_abort(test_host, vm):
    workload = Workload(vm, allow_io_errors=True)
    control = ControlQueue(test_host, vm, "mapping")
    repeat_until_flushed(vm, workload, "mapping-1", control.abort_task_set)

    # Now abort commands that are certainly in flight.
    set_io_throttle(vm, "mapping-0", 5)
    wait_for(
        lambda: query_queues(vm)["mapping-0"]["in-flight"] > 8,
        "queued commands",
        vic_guest.PROGRESS_TIMEOUT,
    )
    control.abort_task_set("mapping-0")
    set_io_throttle(vm, "mapping-0", 0)
    jobs = workload.finish(vm, failing=["mapping-0", "mapping-1"])
    assert jobs["mapping-0"]["first_error"] == errno.EIO


def test_hot_unplug(vm):
    workload = Workload(vm)
    unplugged = ["main-loop-0", "iothread-0", "vcpu-0", "vcpu-1", "mapping-0", "mapping-1"]
    for device in "main-loop-0", "iothread-0", "vcpu", "mapping":
        present = {vic_guest.get_controller(disk) for disk in query_queues(vm)}
        workload.wait_random_hold(vm, [disk for disk in DISKS if disk.startswith(device)], present)
        vm.qmp("device_del", id=device)
        vm.wait_event("DEVICE_DELETED", device=device)
    assert len(vm.qmp("query-vic")) == 2
    workload.finish(vm, unplugged=unplugged)


def test_throttled_disks(vm):
    workload = Workload(vm)
    for _ in range(2):
        workload.wait_random_hold(vm)
        for disk in DISKS:
            set_io_throttle(vm, disk, workload.random.choice([100, 300, 1000]))
        vic_guest.wait_delivered(vm)
        set_vic_properties(vm, deadline_us=5000)
        wait_progress(vm)
    workload.finish(vm)


def fail_reads(vm, disk, once):
    rule = {"event": "read_aio", "errno": errno.EIO, "once": once}
    if not once:
        rule["sector"] = 8
    node = {"driver": "blkdebug", "node-name": f"bad-{disk}", "image": f"file-{disk}"}
    vm.qmp("blockdev-add", node | {"inject-error": [rule]})
    raw = {"driver": "raw", "node-name": f"raw-{disk}", "file": f"bad-{disk}"}
    vm.qmp("blockdev-reopen", options=[raw])


def test_failing_disks(vm):
    workload = Workload(vm, allow_io_errors=True)
    for controller in CONTROLLERS:
        workload.wait_random_hold(vm)
        fail_reads(vm, f"{controller}-0", once=False)
        fail_reads(vm, f"{controller}-1", once=True)
        wait_for(lambda: vm.get_status() == "io-error", "the guest to stop")
        assert sum_counter(vm, "held") == 0
        vm.qmp("cont")
    failing = [f"{controller}-0" for controller in CONTROLLERS]
    vic_guest.wait_delivered(vm)
    set_vic_properties(vm, deadline_us=500)  # for enough I/O to reach the bad sector
    wait_progress(vm)
    jobs = workload.finish(vm, failing=failing)
    assert {jobs[disk]["first_error"] for disk in failing} == {errno.EIO}


@pytest.mark.kvm
def test_halite_save_and_restore(test_host, vm):
    workload = Workload(vm)
    for _ in range(2):
        workload.wait_random_hold(vm)
        image = save_checkpoint(vm)
        vm.quit()
        vm = test_host.restore(vm, image).resume()
        wait_progress(vm)
    workload.finish(vm)


@pytest.mark.kvm
def test_migration_to_and_from_stock(test_host, vm):
    workload = Workload(vm)
    workload.wait_random_hold(vm)
    for qemu in STOCK, PATCHED:
        args = vic_guest.build_qemu_args(test_host.directory, vic=qemu == PATCHED)
        destination = test_host.start_destination(vm, qemu=qemu, args=args)
        migrate(vm, destination)
        vm.quit()
        vm = destination
        wait_progress(vm)
    workload.wait_random_hold(vm)
    workload.finish(vm)
