"""Hosts that run the distribution's libvirtd, each in namespaces of its own."""

import contextlib
import dataclasses
import json
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Self

from .accel import NESTED, get_accelerator
from .agent import CommandError
from .libvirt_cgroup import HostCgroup
from .paths import BUILD, SOURCE_ROOT, STOCK
from .qmp import Json
from .root import SUDO
from .wait import TIMEOUT, wait_for

IMAGES = Path("/var/lib/libvirt/images")

# AppArmor policy is loaded only into the outer guest's kernel, never into this machine's.
APPARMOR = NESTED

ENVIRONMENT = ["PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8", "HOME=/root"]


@dataclasses.dataclass(frozen=True)
class Libvirt:
    """A version of libvirt that scripts/fetch-libvirt unpacks, and the stock QEMU of its hosts."""

    version: str
    qemu_directory: Path
    machine: str  # a machine type that means the same to that QEMU and to those that we build

    @property
    def directory(self) -> Path:
        return BUILD / "libvirt" / self.version


# libvirt 11.3 cannot save or migrate with stock QEMU 11, so it has the distribution's QEMU 10.0.
LIBVIRT_11_3 = Libvirt("11.3", BUILD / "libvirt/11.3/stock/usr/bin", "pc-q35-10.0")
LIBVIRT_12_9 = Libvirt("12.9", STOCK.parent, "q35")


class LibvirtHost(contextlib.ExitStack):
    """Mount and PID namespaces with this machine's files, and private /etc, /run, /usr and /var.

    `images` is mounted at IMAGES; hosts that share it can migrate.  All processes end on exit.
    With `patched`, the QEMU driver and virsh have virt/patches/.
    With `cgroups`, libvirt has the memory controller, and so enforces a domain's <memtune>.
    """

    def __init__(
        self,
        parent: Path,
        images: Path,
        libvirt: Libvirt,
        *,
        patched: bool = False,
        cgroups: bool = False,
    ) -> None:
        super().__init__()
        names = [*["patched"] * patched, "stock", "runtime", *["apparmor"] * APPARMOR]
        layers = [libvirt.directory / name for name in names]
        for layer in layers:
            if not layer.exists():
                raise FileNotFoundError(f"no {layer}: see 'Through libvirt' in docs/testing.md")
        self.cgroup = self.enter_context(HostCgroup()) if cgroups else None
        self.directory = Path(tempfile.mkdtemp(prefix="host-", dir=parent))
        self.images = images
        self.socket_directory = images / self.directory.name  # its /run/libvirt
        self.uri = f"qemu+unix:///system?socket={IMAGES / self.socket_directory.name}/libvirt-sock"
        self.callback(
            lambda: subprocess.run([*SUDO, "rm", "-rf", self.directory, self.socket_directory])
        )
        namespaces = ["--mount", "--uts", "--pid", *["--cgroup"] * cgroups]
        unshare = ["unshare", *namespaces, "--fork", "--kill-child"]
        security = "apparmor" if APPARMOR else "none"
        arguments = [self.directory, images, uuid.uuid4(), get_accelerator(), security]
        arguments += [f"v{self.cgroup.version}" if self.cgroup else "none"]
        arguments += [libvirt.version, libvirt.qemu_directory.relative_to(SOURCE_ROOT), *layers]
        command = [
            *(self.cgroup.prefix if self.cgroup else []),
            *SUDO,
            "env",
            "-i",
            *ENVIRONMENT,
            *unshare,
            "tini",
            Path(__file__).with_name("libvirt-host"),
        ]
        init_process = self.enter_context(
            subprocess.Popen(
                [*map(str, command), *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        assert init_process.stdout
        if not (line := init_process.stdout.readline()):
            self.close()
            raise RuntimeError("cannot create a libvirt host: libvirt-host needs root or sudo")
        if self.cgroup:
            self.cgroup.move_processes_to_child()
        self._command_prefix = [*(self.cgroup.command_prefix if self.cgroup else []), *SUDO]
        self._command_prefix += ["nsenter", f"--target={int(line)}", *namespaces]
        if APPARMOR:
            self._command_prefix += ["aa-exec", "-n", self.directory.name, "-p", "unconfined", "--"]

    def build_command(self, *args: object) -> list[str]:
        return [*self._command_prefix, "env", "-iC", str(IMAGES), *ENVIRONMENT, *map(str, args)]

    def try_run(
        self, *args: object, stdin: str = "", timeout: float = TIMEOUT
    ) -> subprocess.CompletedProcess[str]:
        """Run a command as root, in IMAGES."""
        return subprocess.run(
            self.build_command(*args), input=stdin, capture_output=True, text=True, timeout=timeout
        )

    def run(self, *args: object, stdin: str = "", timeout: float = TIMEOUT) -> str:
        result = self.try_run(*args, stdin=stdin, timeout=timeout)
        if result.returncode:
            raise CommandError(f"{args} exited with status {result.returncode}\n{result.stderr}")
        return result.stdout

    def virsh(self, *args: object, stdin: str = "") -> str:
        return self.run("virsh", "--quiet", *args, stdin=stdin).strip()

    def run_halite_json(self, *args: object) -> Json:
        report: Json = json.loads(self.run("halite", *args, "--json"))
        return report

    def install(self) -> Self:
        """Install Halite, as `make install` does."""
        self.run("env", "PREFIX=/usr", "/run/checkout/scripts/install")
        return self

    def start(self) -> Self:
        self.run("libvirtd", "--daemon")
        self.virsh("version")
        return self

    def restart(self) -> None:
        """Restart libvirtd.  Domains keep running."""
        pid = self.run("cat", "/run/libvirtd.pid")
        self.run("kill", pid)
        wait_for(lambda: self.try_run("kill", "-0", pid).returncode, "libvirtd to exit")
        self.start()

    def read_log(self, domain: str) -> str:
        """Return the last 8 lines of the QEMU log of `domain`, without the command line."""
        lines = self.try_run("cat", f"/var/log/libvirt/qemu/{domain}.log").stdout.splitlines()
        return "\n".join([line for line in lines if not line.endswith("\\")][-8:])
