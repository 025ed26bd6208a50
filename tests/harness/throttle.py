"""I/O limits on a guest's disks."""

from .vm import VM


def set_io_throttle(vm: VM, disk: str, iops: int = 0, bps: int = 0) -> None:
    unlimited = dict.fromkeys(["bps_rd", "bps_wr", "iops_rd", "iops_wr"], 0)
    vm.qmp("block_set_io_throttle", {"id": disk, "iops": iops, "bps": bps, **unlimited})
