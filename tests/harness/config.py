"""A VM's configuration, and the QEMU options for it."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .accel import get_accelerator
from .paths import PATCHED, get_guest_directory

OVMF = Path("/usr/share/OVMF")

# The kernel's timer checks fail spuriously on a loaded host.
KERNEL_OPTIONS = (
    "console=ttyS0 quiet no_timer_check tsc=reliable cryptomgr.notests memhp_default_state=online"
)
MEMFD_BACKEND = "memory-backend-memfd,share=on"
NUMA_ARGS = [
    *("-object", "memory-backend-ram,id=n0,size=128M", "-numa", "node,memdev=n0,cpus=0"),
    *("-object", f"{MEMFD_BACKEND},id=n1,size=128M", "-numa", "node,memdev=n1,cpus=1"),
]


@dataclasses.dataclass(frozen=True)
class Config:
    qemu: Path = PATCHED
    guest: str | None = "small"  # None: firmware only, with no disk, network or agent
    memory: int = 256  # MiB
    memory_options: str = ""  # as in "slots=2,maxmem=4G"
    backend: str | None = None  # as in "memory-backend-memfd,share=on"; its id is "pc.ram"
    vcpus: int = 2
    cpu: str | None = None
    machine: str = "q35"
    uefi: bool = False
    disk_device: str = "virtio-blk-pci"  # for "scsi-hd", give the controller in `args`
    mem_merge: bool = False  # off, so that a test that starts ksmd affects no other
    vmcoreinfo: bool = True
    balloon: str | None = "virtio-balloon-pci"
    append: str = ""  # more kernel options
    args: Sequence[str] = ()  # more QEMU options
    prefix: Sequence[str] = ()  # a wrapper command that execs its arguments

    def replace(self, **changes: Any) -> Config:
        return dataclasses.replace(self, **changes)

    def build_machine_options(self) -> list[str]:
        # Without RDRAND, the guest spends seconds gathering entropy.
        default_cpu = "host" if get_accelerator() == "kvm" else "qemu64,+rdrand"
        cpu = self.cpu or os.environ.get("HALITE_CPU") or default_cpu
        memory = ",".join(filter(None, [f"{self.memory}M", self.memory_options]))
        options = ["-nodefaults", "-no-user-config", "-display", "none", "-machine", self.machine]
        options += ["-accel", get_accelerator(), "-cpu", cpu, "-smp", str(self.vcpus), "-m", memory]
        options += ["-name", "guest,debug-threads=on"]
        if not self.mem_merge:
            options += ["-machine", "mem-merge=off"]
        if self.backend:
            options += ["-object", f"{self.backend},id=pc.ram,size={self.memory}M"]
            options += ["-machine", "memory-backend=pc.ram"]
        if self.vmcoreinfo:
            options += ["-device", "vmcoreinfo"]
        if self.balloon:
            options += ["-device", f"{self.balloon},id=balloon"]
        return options

    def build_guest_options(self, disk: Path, http_port: int, agent_fd: int) -> list[str]:
        assert self.guest
        guest = get_guest_directory(self.guest)
        forward = f"tcp:127.0.0.1:{http_port}-10.0.2.15:80"
        return [
            *("-kernel", str(guest / "vmlinuz"), "-initrd", str(guest / "initrd.img")),
            *("-append", f"{KERNEL_OPTIONS} {self.append}"),
            *("-drive", f"if=none,id=root,node-name=overlay,format=qcow2,file={disk}"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd={forward}"),
            *("-device", "virtio-net-pci,id=nic,netdev=net,romfile="),
            *("-chardev", f"socket,id=agent,fd={agent_fd}"),
            *("-device", "virtio-serial-pci,id=serial,max_ports=4"),
            *("-device", "virtserialport,chardev=agent,name=org.halite.agent"),
        ]
