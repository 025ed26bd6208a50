"""A QEMU process, with its QMP monitor and its guest agent."""

import contextlib
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from . import http_client
from .agent import Agent, CommandError
from .config import OVMF, Config
from .disk import create_overlay
from .paths import get_guest_directory
from .process import Process
from .qmp import Json, Qmp
from .wait import TIMEOUT, wait_for

# The kernel kills QEMU when its parent thread exits, so one long-lived thread spawns all of them.
DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]
_spawner = ThreadPoolExecutor(1)


def _to_qmp_keys(arguments: Json) -> Json:
    return {key.replace("_", "-"): value for key, value in arguments.items()}


class VM:
    """One QEMU process, from TestHost.start().  After its exit, methods raise ConnectionError."""

    def __init__(
        self, config: Config, directory: Path, disk: Path | None, args: Sequence[str]
    ) -> None:
        self.config = config
        self.directory = directory
        self.disk = disk or directory / "disk.qcow2"
        if config.guest and not disk:
            create_overlay(self.disk, get_guest_directory(config.guest) / "disk.img")

        self._port = http_client.reserve_port()
        self.http_port: int = self._port.getsockname()[1]
        qmp, qemu_qmp = socket.socketpair()
        agent, qemu_agent = socket.socketpair()
        self._qmp = Qmp(qmp)
        self._agent = Agent(agent)

        with qemu_qmp, qemu_agent, open(directory / "stderr", "w") as log:
            fds = qemu_qmp.fileno(), qemu_agent.fileno()
            self.command = [*self._build_command(*fds), *args]
            self.started = time.monotonic()
            self._child = _spawner.submit(
                lambda: subprocess.Popen(
                    self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=fds
                )
            ).result()
        self.process = Process(self._child.pid)

    def _build_command(self, qmp_fd: int, agent_fd: int) -> list[str]:
        config = self.config
        command = [
            *config.prefix,
            *DIE_WITH_PARENT,
            str(config.qemu),
            *config.build_machine_options(),
        ]
        command += ["-chardev", f"socket,id=qmp,fd={qmp_fd}", "-qmp", "chardev:qmp"]
        command += ["-serial", f"file:{self.directory / 'console'}"]
        if config.uefi:
            variables = shutil.copyfile(OVMF / "OVMF_VARS_4M.fd", self.directory / "vars.fd")
            flash = "if=pflash,format=raw"
            command += ["-drive", f"{flash},readonly=on,file={OVMF / 'OVMF_CODE_4M.fd'}"]
            command += ["-drive", f"{flash},file={variables}"]
        if not config.guest:
            return [*command, *config.args]
        command += config.build_guest_options(self.disk, self.http_port, agent_fd)
        return [*command, *config.args, "-device", f"{config.disk_device},id=disk,drive=root"]

    @contextlib.contextmanager
    def _add_diagnostics(self) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, TimeoutError) as error:
            if isinstance(error, ConnectionError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._child.wait(1)
            raise type(error)(f"{error}\n{self.format_diagnostics()}") from None

    def qmp(self, command: str, arguments: Json | None = None, /, **keywords: Any) -> Any:
        """Run a QMP command.  "_" is replaced with "-" in the keys of `keywords` only."""
        with self._add_diagnostics():
            return self._qmp.execute(command, (arguments or {}) | _to_qmp_keys(keywords))

    def hmp(self, command: str) -> str:
        return str(self.qmp("human-monitor-command", command_line=command)).replace("\r", "")

    def send_fd(self, name: str, fd: int) -> str:
        """Give QEMU a copy of `fd`, and return its migration URI."""
        with self._add_diagnostics():
            self._qmp.execute("getfd", {"fdname": name}, fd)
        return f"fd:{name}"

    def wait_event(self, name: str, /, timeout: float = TIMEOUT, **data: Any) -> Json:
        """Wait for an event `name` that matches `data`, then remove and return the oldest."""
        with self._add_diagnostics():
            return self._qmp.take_event(name, _to_qmp_keys(data), timeout)

    def take_event_time(self, name: str) -> float:
        """Remove the oldest event `name`, and return its timestamp in seconds since the epoch."""
        timestamp = self.wait_event(name)["timestamp"]
        return float(timestamp["seconds"] + timestamp["microseconds"] / 1e6)

    def take_events(self) -> list[Json]:
        """Remove and return all events received so far."""
        self.get_status()
        events = self._qmp.get_events().copy()
        self._qmp.get_events().clear()
        return events

    def get_status(self) -> str:
        return str(self.qmp("query-status")["status"])

    def set_capabilities(self, *names: str, state: bool = True) -> None:
        capabilities = [{"capability": name, "state": state} for name in names]
        self.qmp("migrate-set-capabilities", capabilities=capabilities)

    def set_parameters(self, **parameters: Any) -> None:
        self.qmp("migrate-set-parameters", **parameters)

    def try_run(self, command: str, timeout: float = TIMEOUT) -> subprocess.CompletedProcess[str]:
        """Run a shell command in the guest, as soon as it has booted.  One runs at a time."""
        with self._add_diagnostics():
            return self._agent.run(command, timeout)

    def run(self, command: str, timeout: float = TIMEOUT) -> str:
        """Like try_run(), but return stdout, and raise CommandError on a nonzero exit status."""
        result = self.try_run(command, timeout)
        if result.returncode:
            raise CommandError(
                f"'{command}' exited with status {result.returncode}\n"
                f"{result.stdout}{result.stderr}"
            )
        return result.stdout

    def wait_booted(self) -> Self:
        self.run(":")
        return self

    def http_get(self, path: str = "/", timeout: float = TIMEOUT) -> bytes:
        """Return the body of the guest's response to GET `path`."""
        with self._add_diagnostics():
            return http_client.http_get(self.http_port, path, timeout)

    def wait_http_ready(self) -> None:
        """Wait until the guest answers HTTP.  A rebooting guest resets connections."""

        def is_http_ready() -> bool:
            with contextlib.suppress(ConnectionError):
                return bool(http_client.http_get(self.http_port, "/", TIMEOUT))
            return False

        wait_for(is_http_ready, "an HTTP reply", interval=0.2)

    def resume(self) -> Self:
        """Wait for an incoming migration, then run the guest even if it was saved paused."""
        wait_for(lambda: self.get_status() != "inmigrate", "the incoming migration", interval=0.003)
        self.qmp("cont")
        return self

    def read_stderr(self) -> str:
        return (self.directory / "stderr").read_text(errors="replace")

    def read_console(self) -> str:
        path = self.directory / "console"
        return path.read_text(errors="replace") if path.exists() else ""

    def format_diagnostics(self) -> str:
        state = "is running" if self.is_alive() else f"exited with status {self._child.returncode}"
        return (
            f"QEMU in {self.directory} {state}\n{self.read_stderr()}{self.read_console()[-2000:]}"
        )

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def wait_exit(self, timeout: float = TIMEOUT) -> int:
        return self._child.wait(timeout)

    def quit(self) -> int:
        """Ask QEMU to exit, and return its status."""
        with contextlib.suppress(ConnectionError):
            self.qmp("quit")
        return self.wait_exit()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def close(self) -> None:
        self.kill()
        self._qmp.close()
        self._agent.close()
        self._port.close()
