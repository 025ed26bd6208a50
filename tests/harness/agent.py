"""The client of tests/guest/agent.c."""

import re
import secrets
import socket
import threading
from subprocess import CompletedProcess


class CommandError(Exception):
    """A command in the guest failed."""


class Agent:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._lock = threading.Lock()

    def _receive(self) -> bytes:
        if data := self._socket.recv(1 << 16):
            return data
        raise ConnectionError("the agent's channel is closed")

    def run(self, command: str, timeout: float) -> CompletedProcess[str]:
        tag = secrets.token_hex(8).encode()
        received = bytearray()
        with self._lock:
            self._socket.settimeout(timeout)
            self._socket.sendall(tag + b" " + command.encode() + b"\0")
            while not (header := re.search(tag + rb" (\d+) (\d+) (\d+)\n", received)):
                received += self._receive()
            status, stdout_size, stderr_size = map(int, header.groups())
            del received[: header.end()]
            while len(received) < stdout_size + stderr_size:
                received += self._receive()
        stdout, stderr = received[:stdout_size], received[stdout_size:]
        return CompletedProcess(
            command, status, stdout.decode(errors="replace"), stderr.decode(errors="replace")
        )

    def close(self) -> None:
        self._socket.close()
