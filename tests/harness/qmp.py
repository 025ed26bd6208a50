"""A blocking QMP client."""

import asyncio
import contextlib
import logging
import socket
import threading
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

from qemu.qmp import ExecuteError, QMPClient, QMPError

from .wait import TIMEOUT

T = TypeVar("T")
Json = dict[str, Any]

# Errors are raised as exceptions too, and many tests expect QEMU to exit.
logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL + 1)


class QmpError(Exception):
    """QEMU refused a command.  The message is QEMU's."""


class Qmp:
    """Thread-safe, and connects on first use.  A lost connection raises ConnectionError."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._client = QMPClient()
        self._loop = asyncio.new_event_loop()
        self._lock = threading.RLock()
        self._connected = False
        self._events: list[Json] = []

    def _run_blocking(self, awaitable: Awaitable[T], timeout: float = TIMEOUT) -> T:
        with self._lock:
            try:
                return self._loop.run_until_complete(asyncio.wait_for(awaitable, timeout))
            except ExecuteError as error:
                raise QmpError(str(error)) from None
            except QMPError as error:
                raise ConnectionError(f"QMP: {error}") from error

    def connect(self) -> None:
        with self._lock:
            if not self._connected:
                self._connected = True
                self._run_blocking(self._client.connect(self._socket))

    def execute(self, command: str, arguments: Json, fd: int | None = None) -> Any:
        with self._lock:
            self.connect()
            if fd is not None:
                self._client.send_fd_scm(fd)
            return self._run_blocking(self._client.execute(command, arguments))

    def get_events(self) -> list[Json]:
        """Return the queue of received events, oldest first."""
        with self._lock:
            self._events += [dict(event) for event in self._client.events.clear()]
            return self._events

    def take_event(self, name: str, data: Json, timeout: float) -> Json:
        """Remove and return the oldest event `name` whose data includes `data`."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with self._lock:
                self.connect()
                for event in self.get_events():
                    if event["event"] == name and data.items() <= event.get("data", {}).items():
                        self._events.remove(event)
                        return event
                try:
                    self._events.append(dict(self._run_blocking(self._client.events.get(), 0.2)))
                except TimeoutError:
                    self.execute("query-version", {})  # raises if QEMU has exited
        raise TimeoutError(f"waited {timeout:g} s for event {name} {data}")

    def close(self) -> None:
        with self._lock:
            if self._loop.is_closed():
                return
            # disconnect() raises the exception that ended the connection.
            with contextlib.suppress(EOFError, OSError):
                self._run_blocking(self._client.disconnect())
            self._loop.close()
            self._socket.close()
