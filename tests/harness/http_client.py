"""HTTP to a guest, through a port that QEMU forwards on loopback."""

import contextlib
import http.client
import select
import socket
import time
from pathlib import Path

HOST = "127.0.0.1"

# QEMU's user network drops a SYN that has waited 1 s for ARP, and resends it only after 6 s.
# Opening another connection at this interval keeps that delay out of the measured time.
RECONNECT_SECONDS = 0.5

TCP_ESTABLISHED = "01"  # in /proc/net/tcp


def reserve_port() -> socket.socket:
    """Return a bound socket.  QEMU can listen on its port, and the kernel will not reassign it."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((HOST, 0))
    return sock


def _is_delivered(connection: socket.socket, port: int) -> bool:
    """QEMU reads a request from its socket only after the guest has accepted the connection."""
    if select.select([connection], [], [], 0)[0]:
        return True
    ports = f"{port:04X}", f"{connection.getsockname()[1]:04X}"
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, state, queues, *_ = line.split()
        if (local[-4:], remote[-4:]) == ports and state == TCP_ESTABLISHED:
            return int(queues.partition(":")[2], 16) == 0
    return False


def _read_response(connection: socket.socket, path: str) -> bytes:
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        if response.status != http.HTTPStatus.OK:
            raise http.client.HTTPException(f"GET {path}: {response.status}")
        return response.read()


def http_get(port: int, path: str, timeout: float) -> bytes:
    """Return the reply to the first request that reaches the guest, and never to a later one."""
    deadline = time.monotonic() + timeout
    attempts: list[socket.socket] = []
    with contextlib.ExitStack() as stack:
        while time.monotonic() < deadline:
            attempts.append(stack.enter_context(socket.create_connection((HOST, port), timeout)))
            attempts[-1].sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            select.select(attempts, [], [], RECONNECT_SECONDS)
            if delivered := next(
                (attempt for attempt in attempts if _is_delivered(attempt, port)), None
            ):
                if not select.select([delivered], [], [], max(deadline - time.monotonic(), 0))[0]:
                    raise TimeoutError(f"the guest accepted GET {path}: no reply in {timeout:g} s")
                return _read_response(delivered, path)
    raise TimeoutError(f"the guest accepted no connection for GET {path} in {timeout:g} s")
