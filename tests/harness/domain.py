"""A harness guest as a libvirt domain."""

import contextlib
import mmap
import re
import shutil
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self
from xml.sax.saxutils import escape

from . import http_client
from .accel import get_accelerator
from .agent import Agent, CommandError
from .config import KERNEL_OPTIONS, Config
from .libvirt import IMAGES, LibvirtHost
from .paths import QEMU_IMG, get_guest_directory
from .relay import Relay
from .save_file import TemplateSaveFile
from .wait import TIMEOUT, wait_for

STOCK_EMULATOR = "/usr/bin/qemu-system-x86_64"
EMULATOR = f"{STOCK_EMULATOR}-halite"
QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"


LINK_MBITS = 1000


def build_metadata(content: str) -> str:
    """Return the domain's <metadata> content for the elements `content`, as in "<halite:save/>"."""
    return f"<halite:settings xmlns:halite='urn:halite:domain:1'>{content}</halite:settings>"


def _format_pci_address(slot: int) -> str:
    return f"<address type='pci' bus='0' slot='{slot}'/>"


class Domain(contextlib.ExitStack):
    """A domain on `host` with the same devices as a VM of `config`.  Undefined on exit."""

    def __init__(
        self, host: LibvirtHost, config: Config, name: str = "web", *, http: bool = False
    ) -> None:
        super().__init__()
        self.host = host
        self.config = config
        self.name = name
        self.uuid = uuid.uuid4()
        self.directory = IMAGES / str(self.uuid)[:8]  # for its disks and saves, as `host` sees it
        self.local_directory = host.images / self.directory.name  # as this process sees it
        self.http_port = (
            self.enter_context(http_client.reserve_port()).getsockname()[1] if http else 0
        )
        # Only <qemu:commandline>, which taints the domain, can give it a restricted network.
        self.has_nic = True
        self.extra_commandline = ""  # more children of <qemu:commandline>
        self._agent: Agent | None = None

        self.local_directory.mkdir()
        self.local_directory.chmod(0o777)
        self.callback(host.run, "rm", "-rf", self.directory)
        self.callback(self._remove)
        self._run_overlay_command(
            "create", "-f", "qcow2", self.local_directory / "disk.qcow2", "2G"
        )

    def _get_guest_path(self, name: str) -> str:
        assert self.config.guest
        return f"/run/guests/parts/{get_guest_directory(self.config.guest).name}/{name}"

    def _run_overlay_command(self, action: str, *args: object) -> None:
        backing = ["-u", "-F", "raw", "-b", self._get_guest_path("disk.img")]
        subprocess.run([QEMU_IMG, action, "-q", *backing, *map(str, args)], check=True)

    def _remove(self) -> None:
        undefine_flags = "--managed-save --snapshots-metadata"
        self._disconnect()
        self.host.try_run("virsh", f"destroy {self.uuid}; undefine {self.uuid} {undefine_flags}")

    def _disconnect(self) -> None:
        if self._agent:
            self._agent.close()
            self._agent = None

    def build_xml(self, metadata: str = "", emulator: str | None = None) -> str:
        config = self.config
        scsi = config.disk_device == "scsi-hd"
        cpu = (
            "<cpu mode='host-passthrough'/>"
            if get_accelerator() == "kvm"
            else "<cpu><model>qemu64</model><feature name='rdrand'/></cpu>"
        )
        hostfwd = f",hostfwd=tcp:{http_client.HOST}:{self.http_port}-10.0.2.15:80"
        forward = hostfwd if self.http_port else ""
        nic_args = ["-netdev", f"user,id=net,restrict=on,ipv6=off{forward}"]
        nic_args += ["-device", "virtio-net-pci,netdev=net,romfile=,addr=2"]
        hba = f"<controller type='scsi' model='virtio-scsi'>{_format_pci_address(4)}</controller>"
        arguments = "".join(f"<qemu:arg value='{word}'/>" for word in nic_args if self.has_nic)
        return f"""
<domain type='{"kvm" if get_accelerator() == "kvm" else "qemu"}' xmlns:qemu='{QEMU_NAMESPACE}'>
  <name>{escape(self.name)}</name>
  <uuid>{self.uuid}</uuid>
  <metadata>{metadata}</metadata>
  <memory unit='MiB'>{config.memory}</memory>
  <vcpu>{config.vcpus}</vcpu>
  {cpu}
  <os>
    <type arch='x86_64' machine='{config.machine}'>hvm</type>
    <kernel>{self._get_guest_path("vmlinuz")}</kernel>
    <initrd>{self._get_guest_path("initrd.img")}</initrd>
    <cmdline>{KERNEL_OPTIONS} {config.append}</cmdline>
  </os>
  <features><acpi/>{"<vmcoreinfo state='on'/>" if config.vmcoreinfo else ""}</features>
  <devices>
    <emulator>{emulator or (EMULATOR if metadata else STOCK_EMULATOR)}</emulator>
    <controller type='usb' model='none'/>
    <memballoon model='virtio'>{_format_pci_address(1)}</memballoon>
    <controller type='virtio-serial' ports='4'>{_format_pci_address(3)}</controller>
    {hba if scsi else ""}
    <disk type='file'>
      <driver type='qcow2'/>
      <source file='{self.directory}/disk.qcow2'/>
      {"<target dev='sda' bus='scsi'/>" if scsi else f"<target dev='vda'/>{_format_pci_address(4)}"}
    </disk>
    <serial type='null'/>
    <channel type='unix'>
      <source mode='bind' path='/run/libvirt/agents/{self.directory.name}'/>
      <target type='virtio' name='org.halite.agent'/>
    </channel>
  </devices>
  <qemu:commandline>{arguments}{self.extra_commandline}</qemu:commandline>
</domain>"""

    def define(self, metadata: str = "", emulator: str | None = None) -> Self:
        self.host.virsh("define", "/dev/stdin", stdin=self.build_xml(metadata, emulator))
        return self

    def resume_from(self, save_file: TemplateSaveFile) -> Self:
        """Start by restoring `save_file`, which must be in the host's image directory."""
        shutil.copyfile(save_file.disk, self.local_directory / "disk.qcow2")
        self._run_overlay_command("rebase", self.local_directory / "disk.qcow2")
        save_file.write_header(self.virsh("dumpxml"))
        self.restore(IMAGES / save_file.file.name)
        return self

    def virsh(self, command: str, *args: object) -> str:
        if command == "snapshot-revert":
            # libvirt names the new overlay after the time in seconds, and fails if it exists.
            wait_for(
                lambda: not any(self.local_directory.glob(f"*.{int(time.time() - 0.05)}")),
                "an unused overlay name",
            )
        return self.host.virsh(command, self.name, *args)

    def save(self, *options: object, name: str = "image") -> Path:
        self.virsh("save", self.directory / name, *options)
        return self.directory / name

    def restore(self, file: Path, *options: object) -> None:
        self.host.virsh("restore", file, *options)

    @contextlib.contextmanager
    def mount_small_volume(self) -> Iterator[Path]:
        """Mount a 1 MiB tmpfs, and yield its path."""
        small = self.directory / "small"
        self.host.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=1m", "small", small)
        try:
            yield small
        finally:
            self.host.run("umount", "--lazy", small)

    def create_snapshot(self, name: str, *options: object) -> Path:
        """Create an external snapshot of memory and disk, and return the memory file."""
        memory = self.directory / f"{name}.memory"
        self.virsh("snapshot-create-as", name, "--memspec", memory, *options)
        return memory

    def _reassign_http_port(self) -> list[object]:
        """Both QEMUs of a migration are on this machine, and cannot share a port."""
        if not self.http_port:
            return []
        old = f":{self.http_port}-"
        self.http_port = self.enter_context(http_client.reserve_port()).getsockname()[1]
        options: list[object] = []
        for option, dump_flag in {
            "--xml": "--migratable",
            "--persistent-xml": "--inactive",
        }.items():
            xml = self.virsh("dumpxml", dump_flag).replace(old, f":{self.http_port}-")
            (self.local_directory / option).write_text(xml)
            options += [option, self.directory / option]
        return options

    def migrate(
        self, destination: LibvirtHost, *options: object, relay: Relay | None = None
    ) -> None:
        with http_client.reserve_port() as reserved:
            address, port = reserved.getsockname()
            if relay:
                # libvirt uses one port at both ends, so the relay forwards to another address.
                address, port = relay.target = "127.0.0.2", relay.port
            uri_options = [
                "--migrateuri",
                f"tcp://{http_client.HOST}:{port}",
                "--listen-address",
                address,
            ]
            route_options = [] if "--tunnelled" in options else uri_options
            common_options = [
                "--live",
                "--persistent",
                "--undefinesource",
                *self._reassign_http_port(),
            ]
            self.virsh("migrate", destination.uri, *common_options, *route_options, *options)
        self.host = destination

    def migrate_over_link(self, destination: LibvirtHost, *options: object) -> None:
        """Migrate at LINK_MBITS.  On loopback, the host's load decides if MiG is used."""
        with Relay(0, LINK_MBITS) as link:
            self.migrate(destination, *options, relay=link)

    def _read_proc_file(self, name: str) -> str:
        pid = self.host.run("cat", f"/run/libvirt/qemu/{self.name}.pid")
        return self.host.run("cat", f"/proc/{pid}/{name}")

    def get_rss(self) -> int:
        """Return QEMU's RSS in bytes."""
        return int(self._read_proc_file("statm").split()[1]) * mmap.PAGESIZE

    def get_memory_limit(self) -> int:
        """Return the lowest limit of QEMU's cgroups, in bytes.  The host needs `cgroups`."""
        assert self.host.cgroup
        return self.host.cgroup.get_memory_limit(self._read_proc_file("cgroup"))

    def _connect(self) -> Agent:
        path = f"agents/{self.directory.name}"
        self.host.run("chmod", "777", f"/run/libvirt/{path}")
        sock = socket.socket(socket.AF_UNIX)
        with contextlib.chdir(self.host.socket_directory):  # the whole path may be too long
            sock.connect(path)
        return Agent(sock)

    def run(self, command: str, timeout: float = TIMEOUT) -> str:
        """Run a shell command in the guest.  Reconnect first, as QEMU may have been replaced."""
        self._disconnect()
        self._agent = self._connect()
        result = self._agent.run(command, timeout)
        if result.returncode:
            raise CommandError(
                f"'{command}' exited with status {result.returncode}\n{result.stderr}"
            )
        return result.stdout

    def http_get(self) -> bytes:
        return http_client.http_get(self.http_port, "/", TIMEOUT)

    def get_job_info(self) -> dict[str, str]:
        """Return the fields of `virsh domjobinfo` for the last completed job."""
        lines = self.virsh("domjobinfo", "--completed", "--keep-completed", "--rawstats")
        return dict(re.findall(r"^(\w+): (.*)$", lines, re.MULTILINE))

    def wait_loaded(self) -> None:
        def is_loaded() -> bool:
            return bool(
                self.host.run_halite_json("status", self.name)["image"]["status"] == "completed"
            )

        wait_for(is_loaded, "the end of the load", interval=0.05)
