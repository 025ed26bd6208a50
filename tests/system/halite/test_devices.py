"""Devices with special RAM access: a TPM's command buffer and virtio-mem."""

import signal
import subprocess
import time

from harness import Config, get_resident_ram, wait_for, wait_migration
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.qtest import Qtest

CRB = 0xFED40000
CRB_REQUEST, CRB_START, CRB_BUFFER = CRB + 0x08, CRB + 0x4C, CRB + 0x80
TPM_STARTUP = "0x80010000000c000001440000"
TPM_SUCCESS = "0x80010000000a00000000"


def start_tpm(test_host, name):
    """Start swtpm, and return the QEMU options for it and its process."""
    path = test_host.directory / name
    path.mkdir()
    command = ["swtpm", "socket", "--tpm2", f"--tpmstate=dir={path}"]
    tpm = test_host.enter_context(
        subprocess.Popen([*command, f"--ctrl=type=unixio,path={path}/socket"])
    )
    test_host.callback(tpm.kill)
    wait_for((path / "socket").exists, "swtpm")
    args = ["-chardev", f"socket,id=tpm,path={path}/socket", "-device", "tpm-crb,tpmdev=tpm"]
    return [*args, "-tpmdev", "emulator,id=tpm,chardev=tpm"], tpm


def test_tpm_reply_that_arrives_in_the_pause_is_in_the_live_image(test_host):
    args, tpm = start_tpm(test_host, "first")
    source = test_host.start(Config(guest=None, args=args), paused=True)
    qtest = Qtest(test_host, source)
    qtest.send(f"writeb {CRB_REQUEST} 1")
    qtest.send(f"write {CRB_BUFFER} 12 {TPM_STARTUP}")
    source.set_capabilities("halite", "background-snapshot")
    tpm.send_signal(signal.SIGSTOP)
    qtest.send(f"writel {CRB_START} 1")
    source.qmp("migrate", uri=f"file:{test_host.directory}/image")
    time.sleep(1)  # QEMU, including its monitor, blocks on the TPM
    tpm.send_signal(signal.SIGCONT)
    wait_migration(source)
    assert source.qmp("query-halite")["live"]

    args, _ = start_tpm(test_host, "second")
    restored = test_host.restore(source, test_host.directory / "image", paused=True, args=args)
    wait_loaded(restored)
    assert Qtest(test_host, restored).send(f"read {CRB_BUFFER} 10") == [TPM_SUCCESS]


def test_unplugged_memory_is_never_read(test_host):
    """With a file backend, as with hugetlbfs, only virtio-mem knows which pages are plugged."""
    args = ["-object", f"memory-backend-file,id=more,size=1G,mem-path={test_host.directory}"]
    args += ["-device", "virtio-mem-pci,memdev=more"]
    config = Config(guest=None, memory=64, memory_options="maxmem=2G", args=args)
    source = test_host.start(config, paused=True)
    restored = test_host.restore(source, save_checkpoint(source), paused=True)
    assert not wait_loaded(restored)["lazy"]
    for vm in source, restored:
        assert vm.process.get_rss() - get_resident_ram(vm) < 256 << 20
