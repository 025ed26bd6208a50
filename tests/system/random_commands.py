"""Random monitor commands, block commands and run states, for a firmware-only machine."""

import contextlib
import random
import subprocess
import time

from harness import QEMU_IMG, Config, QmpError, wait_for
from harness.firmware import build_loader_args

PATTERN_ADDRESS, PATTERN_SIZE = 4 << 20, 512 << 10
PM_CONTROL_PORT, PVPANIC_PORT = 0x604, 0x505
FINAL_STATES = "completed", "failed", "cancelled"


def create_disk(path):
    subprocess.run([QEMU_IMG, "create", "-q", "-f", "qcow2", path, "8M"], check=True)
    return path


def create_config(directory, disk_name="disk"):
    """Every reset loads the same pattern, which the firmware does not overwrite."""
    random_data = random.Random(1).randbytes(PATTERN_SIZE // 2)
    if not (directory / "pattern").exists():
        (directory / "pattern").write_bytes(random_data + random_data)
        (directory / "cd.iso").write_bytes(random_data)
    args = build_loader_args(directory / "pattern", PATTERN_ADDRESS)
    args += ["-drive", f"if=none,id=disk,file={create_disk(directory / disk_name)}"]
    args += ["-drive", f"if=none,id=cd,format=raw,readonly=on,file={directory}/cd.iso"]
    args += ["-device", "virtio-scsi-pci,id=scsi,vic=on", "-device", "scsi-hd,drive=disk"]
    args += ["-device", "scsi-cd,id=cdrom,drive=cd", "-device", "pvpanic"]
    args += ["-action", "shutdown=pause,panic=pause", "-global", "ICH9-LPC.disable_s3=0"]
    return Config(guest=None, memory=16, args=args)


class CommandGenerator:
    """A refusal is a valid reply.  A crash raises ConnectionError, and a hang TimeoutError."""

    def __init__(self, directory, seed):
        self.directory = directory
        self.random = random.Random(seed)
        self.history = []

    def _list_commands(self):
        choice, scratch = self.random.choice, self.directory / "scratch"
        return [
            *["system_reset"] * 3,
            *["stop", "cont"] * 2,
            "system_wakeup",
            "system_powerdown",
            "nmi",
            f"o /h {PM_CONTROL_PORT:#x} 0x2400",  # suspend to RAM
            f"o /h {PM_CONTROL_PORT:#x} 0x2000",  # power off
            f"o /b {PVPANIC_PORT:#x} 1",
            "migrate_cancel",
            "migrate_continue pre-switchover",
            f"migrate -d file:{scratch}",
            f"migrate_set_capability {choice(['halite', 'multifd'])} on",
            f"migrate_set_capability {choice(['background-snapshot', 'multifd'])} off",
            # Without halite this would be QEMU's own background snapshot.
            "migrate_set_capability halite on; migrate_set_capability background-snapshot on",
            f"migrate_set_parameter halite-buffer-size {choice([0, 1, 16, 1024])}M",
            f"migrate_set_parameter halite-codec {choice(['auto', 'zstd', 'lz4', 'zlib'])}",
            f"migrate_set_parameter halite-level {choice([0, 1, 10, 200])}",
            f"migrate_set_parameter halite-trace-time {choice([0, 3])}",
            f"migrate_set_parameter mig-level {choice([0, 1, 9])}",
            f"migrate_set_parameter downtime-limit {choice([0, 300])}",
            "savevm snapshot",
            "loadvm snapshot",
            "delvm snapshot",
            f"balloon {choice([8, 16])}",
            f'pmemsave 0 {choice([4096, 16 << 20])} "{scratch}"',
            f"dump-guest-memory {scratch}",
            f"xp /1x {self.random.randrange(16 << 20)}",
            "eject -f cd",
            f"change cd {self.directory}/cd.iso raw",
            f"block_resize disk {choice([8, 9])}M",
            f"block_set_io_throttle disk {choice([0, 64 << 20])} 0 0 0 0 0",
            'qemu-io disk "flush"',
            "commit disk",
            "object_add memory-backend-ram,id=spare,size=2M",
            "object_del spare",
            "info halite",
            "info migrate",
            "info block",
        ]

    def run(self, vm, command):
        # A port write simulates one by the guest, so it is skipped while the guest is stopped.
        if command.startswith("o ") and vm.get_status() != "running":
            return
        self.history.append(f"{vm.directory.name}: {command}")
        for step in command.split("; "):
            if vm.hmp(step):
                break

    def run_random_commands(self, *vms):
        for _ in range(self.random.randint(1, 4)):
            time.sleep(self.random.choice([0, 0, 0.0005, 0.002, 0.006]))
            self.run(self.random.choice(vms), self.random.choice(self._list_commands()))


def wait_until_idle(vm):
    """Wait until any outgoing migration ends, and return its final status."""

    def get_final_status():
        status = vm.qmp("query-migrate").get("status", "cancelled")
        if status == "pre-switchover":
            with contextlib.suppress(QmpError):  # a cancel may have come first
                vm.qmp("migrate-continue", state=status)
        return status in FINAL_STATES and vm.get_status() != "finish-migrate" and status

    return wait_for(get_final_status, "the end of the migration", interval=0.001)


def restore_running_state(vm):
    def is_running():
        status = vm.get_status()
        with contextlib.suppress(QmpError):  # the state may have changed since
            if status == "suspended":
                vm.qmp("system_wakeup")
            elif status != "running":
                vm.qmp("system_reset" if status in ("shutdown", "internal-error") else "cont")
        return status == "running"

    wait_for(is_running, "the guest to run", interval=0.001)


def assert_pattern_intact(vm, directory):
    copy = vm.directory / "pattern"
    vm.qmp("pmemsave", val=PATTERN_ADDRESS, size=PATTERN_SIZE, filename=str(copy))
    assert copy.read_bytes() == (directory / "pattern").read_bytes()
