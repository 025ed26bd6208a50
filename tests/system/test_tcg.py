"""A race in stock TCG that the series fixes, since it can abort a guest as it boots."""

import pytest

from harness import Config
from harness.program import GuestProgram

EDU_ID = "010000ed"


@pytest.mark.slow
def test_vcpu_reads_the_right_device_while_the_memory_map_changes(test_host):
    remap = GuestProgram("remap", test_host.directory)
    devices = ["-device", "edu,addr=0x10", "-device", "edu,addr=0x11"]
    vm = test_host.start(Config(args=devices + remap.args)).wait_booted()
    vm.run(remap.install)
    slot = "/sys/bus/pci/devices/0000:00"
    output = vm.run(f"/dev/shm/remap {slot}:10.0/config {slot}:11.0/resource0", timeout=600)
    assert output == f"{EDU_ID}, 0 wrong\n"
