"""Faults are attributed to vCPUs, including those in KVM's async page fault workers."""

import pytest

from harness import Memcheck, save
from harness.checkpoint import save_checkpoint, wait_loaded


@pytest.mark.kvm
@pytest.mark.slow
def test_most_faults_have_a_vcpu(memcheck_guest, test_host):
    vm = memcheck_guest()
    vm.set_parameters(halite_trace_time=2000, halite_buffer_size=1 << 30)
    save(vm, test_host.directory / "live", "halite", "background-snapshot")
    traced = vm.qmp("query-halite")
    Memcheck(vm).verify()

    vm.set_capabilities("background-snapshot", state=False)
    restored = test_host.restore(
        vm, save_checkpoint(vm), args=["-global", "migration.halite-record-time=3000"]
    )
    Memcheck(restored.resume()).verify()
    for name, info in ("save", traced), ("restore", wait_loaded(restored)):
        print(f"{name}: {info['vcpu-faults']} of {info['traced-faults']} faults have a vCPU")
        assert info["vcpu-faults"] > info["traced-faults"] / 2
