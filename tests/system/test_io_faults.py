"""A fault in any I/O call of a save, restore or migration gives correct RAM or a clear error.

The guest is only firmware and random RAM content, so that each call can have its own QEMU.
"""

import contextlib
import errno
import itertools
import os
import random
import signal
import subprocess

import pytest

from harness import BUILD, Config, MigrationError, TestHost, save, wait_for, wait_migration
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.cli import run_halite
from harness.firmware import create_loader

MINIMAL_CONFIG = Config(
    guest=None, machine="pc", memory=32, vcpus=1, vmcoreinfo=False, balloon=None
)
ADDRESS = 4 << 20
ERRORS = {"EIO": errno.EIO, "ENOSPC": errno.ENOSPC}
STRIDES = [pytest.param(7, id="some"), pytest.param(1, id="all", marks=pytest.mark.long)]


class FaultInjection:
    def __init__(self, test_host, fault, call_number, size):
        self.test_host, self.fault, self.call_number = test_host, fault, call_number
        self.path = test_host.directory / "target"
        self.data = random.Random(1).randbytes(size)
        self._faulty_vm = None

    def start(self, faulty, incoming=None):
        changes = {}
        if not incoming:
            changes["args"] = create_loader(self.test_host.directory / "data", self.data, ADDRESS)
        if faulty:
            changes["prefix"] = [
                *("env", f"LD_PRELOAD={BUILD}/native/io-fault.so", f"FAULT_PATH={self.path}"),
                *(f"FAULT={ERRORS.get(self.fault, self.fault)}", f"FAULT_CALL={self.call_number}"),
            ]
        vm = self.test_host.start(MINIMAL_CONFIG.replace(**changes), incoming=incoming)
        self._faulty_vm = vm if faulty else self._faulty_vm
        return vm

    def was_injected(self):
        return "the fault has happened" in self._faulty_vm.read_stderr()

    def assert_exact(self, vm):
        path = self.test_host.directory / "dump"
        vm.qmp("pmemsave", val=ADDRESS, size=len(self.data), filename=str(path))
        assert path.read_bytes() == self.data

    def assert_intact(self, source):
        wait_for(lambda: source.get_status() == "running", "the source to run")
        self.assert_exact(source)

    def assert_error_names_fault(self, message):
        assert self.fault != "short" and self.was_injected(), message
        assert self.fault not in ERRORS or os.strerror(ERRORS[self.fault]) in message

    def assert_restores(self, vm):
        try:
            wait_loaded(vm)
            self.assert_exact(vm)
        except ConnectionError, MigrationError:
            assert vm.wait_exit() == 1
            self.assert_error_names_fault(vm.read_stderr())


@pytest.fixture
def fault_injections(test_host):
    """Yield a FaultInjection for every `stride`th I/O call, until there is no such call."""

    def generate(fault, stride, size):
        for call_number in itertools.count(1, stride):
            print(f"{fault} in call {call_number}")
            with TestHost(test_host.directory) as iteration_host:
                yield (injection := FaultInjection(iteration_host, fault, call_number, size))
                if not injection.was_injected():
                    assert call_number > 1, "the fault is never injected"
                    return

    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(generate(*args)))


@pytest.mark.parametrize("fault", ["short", *ERRORS])
@pytest.mark.parametrize("live", [[], ["background-snapshot"]], ids=["paused", "live"])
def test_save(fault_injections, fault, live):
    for injection in fault_injections(fault, 1, 2 << 20):
        source = injection.start(faulty=True)
        source.set_parameters(halite_trace_time=1)
        try:
            save(source, injection.path, "halite", *live)
        except MigrationError as error:
            injection.assert_error_names_fault(str(error))
            injection.assert_intact(source)
            wait_for(
                lambda current=injection: run_halite("verify", current.path).returncode in (1, 3),
                "the image to be invalidated",
                10,
            )
        else:
            assert fault == "short" or not injection.was_injected()
            restored = injection.start(False, f"file:{injection.path}")
            wait_loaded(restored)
            injection.assert_exact(restored)


@pytest.mark.parametrize("stride", STRIDES)
@pytest.mark.parametrize("fault", ["short", "EIO"])
@pytest.mark.parametrize("mode", ["lazy", "pipe"])
def test_restore(fault_injections, mode, fault, stride):
    for injection in fault_injections(fault, stride, 512 << 10):
        image = save_checkpoint(injection.start(faulty=False))
        if mode == "pipe":
            os.mkfifo(injection.path)
            writer = subprocess.Popen(["cp", image, injection.path], stderr=subprocess.DEVNULL)
            injection.test_host.enter_context(writer)
            injection.test_host.callback(writer.kill)
        else:
            image.rename(injection.path)
        injection.assert_restores(injection.start(True, f"file:{injection.path}"))


@pytest.mark.parametrize("stride", STRIDES)
@pytest.mark.parametrize("fault", ["short", *ERRORS, "killed"])
@pytest.mark.parametrize("faulty_side", ["source", "destination"])
def test_migration(fault_injections, faulty_side, fault, stride):
    for injection in fault_injections(fault, stride, 128 << 10):
        source = injection.start(faulty_side == "source")
        destination = injection.start(faulty_side == "destination", "defer")
        destination.set_capabilities("mig")
        destination.qmp("migrate-incoming", uri=f"unix:{injection.path}")
        try:
            save(source, f"unix:{injection.path}", "mig")
            source_error = None
        except (ConnectionError, MigrationError) as error:
            source_error = error
        if source_error:
            assert (
                fault != "short" and injection.was_injected() and str(source_error) != "failed"
            ), source_error
            if source.is_alive() or (faulty_side, fault) != ("source", "killed"):
                injection.assert_intact(source)
        # Even if the source saw an error, a destination that completed must have correct RAM.
        try:
            wait_migration(destination)
            injection.assert_exact(destination)
        except ConnectionError, MigrationError:
            assert source_error, "the source completed, but the destination failed"
            killed = (faulty_side, fault) == ("destination", "killed")
            assert destination.wait_exit() == (-signal.SIGKILL if killed else 1)
