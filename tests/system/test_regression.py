"""Counts that do not depend on CPU speed keep their baseline ratios to stock QEMU."""

import re
import time

import pytest

from harness import PATCHED, STOCK, Config, Template, TestHost, save, wait_migration
from harness.cli import run_halite
from harness.migration_run import MigrationRun
from harness.throttle import set_io_throttle
from harness.workloads import READ_FILES

pytestmark = pytest.mark.nested

CONFIG = Config(
    qemu=STOCK,
    args=[
        *("-object", "iothread,id=io", "-device", "virtio-scsi-pci,id=hba,iothread=io"),
        *("-blockdev", "null-co,node-name=null", "-device", "scsi-hd,id=null,drive=null"),
    ],
)
CODEC = "zstd"  # what "auto" chooses depends on the speed of the CPU and the disk
READ_COUNT = 400
DISK_IOPS = 50
VIC_PROPERTIES = {
    "vic": True,
    "vic-iops-threshold": 1,
    "vic-deadline-us": 200_000,
    "vic-disk-depth": 4,
}


def measure_image_bytes(test_host, vm, enabled):
    vm.qmp("stop")
    if enabled:
        vm.set_parameters(halite_codec=CODEC)
    save(vm, vm.directory / "image", *["halite"] * enabled)
    return (vm.directory / "image").stat().st_size


def measure_disk_faults(test_host, vm, enabled):
    """Count for the traced request, with no background loader.  The baseline is physical order."""
    image = vm.directory / "image"
    vm.set_capabilities("halite")
    vm.set_parameters(halite_codec=CODEC, halite_trace_time=60_000, halite_buffer_size=1 << 30)
    vm.qmp("migrate", uri=f"file:{image}")
    vm.wait_event("RESUME")
    assert vm.http_get()
    vm.qmp("stop")  # which ends the trace
    wait_migration(vm)
    if not enabled:
        run_halite("repack", "--order", "physical", image, image, check=True)
    record = "-global", "migration.halite-record-time=600000"
    restored = test_host.restore(vm, image, args=[*CONFIG.args, *record])
    assert restored.resume().http_get()
    restored.qmp("stop")
    return restored.qmp("query-halite")["disk-faults"]


def measure_wire_bytes(test_host, vm, enabled):
    """MiG's bandwidth limit gives its disk scan as much time as a slow link would."""
    vm.run(READ_FILES)
    vm.qmp("stop")
    destination = test_host.start_destination(vm, paused=True)
    for peer in vm, destination:
        peer.set_capabilities("mig" if enabled else "multifd")
        peer.set_parameters(multifd_compression="zstd", multifd_zstd_level=3)
    if enabled:
        vm.set_parameters(mig_level=2)
    migration = MigrationRun(test_host, vm, destination).start(*[1 << 20] * enabled)
    migration.finish()
    return migration.relay.bytes


def measure_interrupts(test_host, vm, enabled):
    """The disk is throttled so that even a nested guest keeps its queue full."""

    def count_interrupts():
        return sum(map(int, re.findall(r" (\d+) ", vm.run("grep request /proc/interrupts"))))

    set_io_throttle(vm, "null", DISK_IOPS)
    if enabled:
        for name, value in VIC_PROPERTIES.items():
            vm.qmp("qom-set", path="hba", property=name, value=value)
    before = count_interrupts()
    vm.run(
        "fio --name=read --thread --filename=/dev/sda --direct=1 --ioengine=libaio --iodepth=64"
        f" --rw=randread --norandommap --io_size={4 * READ_COUNT}k --disk_util=0"
    )
    return count_interrupts() - before


# (stock's count / the feature's count under nested KVM on Linux 6.1, required fraction of it)
BASELINES = {
    measure_image_bytes: (4.9, 0.9),
    measure_disk_faults: (1.85, 0.7),
    measure_wire_bytes: (3.4, 0.75),
    measure_interrupts: (5.8, 0.53),
}


@pytest.mark.parametrize("metric", BASELINES)
def test_baseline_is_met_only_with_the_feature_enabled(test_host, template_cache, metric, capsys):
    def measure(name, qemu, enabled):
        with TestHost(test_host.directory) as measurement_host:
            vm = Template(CONFIG, template_cache).start(measurement_host, qemu=qemu)
            assert vm.http_get()
            start = time.monotonic()
            value = metric(measurement_host, vm, enabled)
        with capsys.disabled():
            print(
                f"\n{metric.__name__}, {name}: {value:,} in {time.monotonic() - start:.1f} s",
                end="",
            )
        return value

    baseline, min_fraction = BASELINES[metric]
    stock = measure("stock", PATCHED if metric is measure_disk_faults else STOCK, False)
    ratio = stock / measure("on", PATCHED, True)
    assert ratio >= baseline * min_fraction, f"regression: ratio {ratio:.2f}, baseline {baseline}"
    assert stock / measure("off", PATCHED, False) < baseline * min_fraction, (
        "the baseline is met with the feature off"
    )
