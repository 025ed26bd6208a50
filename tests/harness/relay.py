"""A TCP relay on loopback that limits the rate, adds a delay and counts bytes."""

import contextlib
import math
import queue
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

# The queue length of a router.  The sender's socket buffer adds to it, as on a real link.
_QUEUE_SECONDS = 0.02
_BUFFER_SIZE = 64 << 10

_PacketQueue = queue.Queue[tuple[bytes, float]]  # data, and its arrival time


class Direction:
    """One direction of the link, shared by all connections."""

    def __init__(self) -> None:
        self.bytes = 0
        self.corrupt_offset: int | None = None  # the stream offset of a byte to corrupt
        self._idle_time = 0.0
        self._lock = threading.Lock()

    def transmit(self, data: bytes, rate: float | None) -> tuple[bytes, float]:
        """Return `data`, corrupted if requested, and the time at which its transmission ends."""
        with self._lock:
            index = -1 if self.corrupt_offset is None else self.corrupt_offset - self.bytes
            if 0 <= index < len(data):
                data = data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :]
            self.bytes += len(data)
            self._idle_time = max(self._idle_time, time.monotonic()) + (
                len(data) / rate if rate else 0
            )
            return data, self._idle_time


class Relay:
    """Forwards connections from `self.port` to port `target`.  Attributes may be changed live."""

    def __init__(self, target: int, mbits: float | None = None, round_trip_time: float = 0) -> None:
        self.mbits = mbits
        self.round_trip_time = round_trip_time
        self.is_silent = False  # drop all data and EOFs, but keep connections open
        self.idle_timeout = math.inf  # seconds until an idle connection is dropped, as by a NAT
        self._last_active: dict[socket.socket, float] = {}
        self.forward, self.backward = Direction(), Direction()
        self.target = "127.0.0.1", target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_SIZE)
        self.port: int = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        self._threads: list[threading.Thread] = []
        self._disconnected = threading.Event()
        self._spawn(self._accept)

    @property
    def bytes(self) -> int:
        return self.forward.bytes + self.backward.bytes

    def _spawn(self, function: Callable[..., None], *args: object) -> None:
        def run() -> None:
            with contextlib.suppress(OSError):
                function(*args)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            self._sockets.append(client)
            server = socket.create_connection(self.target)
            self._sockets.append(server)
            for source, sink, direction in (
                (client, server, self.forward),
                (server, client, self.backward),
            ):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                packets = _PacketQueue(256)
                self._spawn(self._transmit, client, source, direction, packets)
                self._spawn(self._deliver, sink, packets)

    def _is_dropped(self, connection: socket.socket) -> bool:
        now = time.monotonic()
        if now - self._last_active.get(connection, now) > self.idle_timeout:
            return True
        self._last_active[connection] = now
        return self.is_silent

    def _transmit(
        self,
        connection: socket.socket,
        source: socket.socket,
        direction: Direction,
        packets: _PacketQueue,
    ) -> None:
        while True:
            rate = self.mbits and self.mbits * 1e6 / 8
            try:
                data = source.recv(int(rate / 200) if rate else 4 * _BUFFER_SIZE)
            except OSError:
                data = b""
            if self._is_dropped(connection):
                if data:
                    continue
                self._disconnected.wait()
            data, sent_time = direction.transmit(data, rate)
            packets.put((data, sent_time + self.round_trip_time / 2))
            if not data:
                return
            self._sleep_until(sent_time - _QUEUE_SECONDS)

    def _deliver(self, sink: socket.socket, packets: _PacketQueue) -> None:
        while True:
            data, arrival_time = packets.get()
            self._sleep_until(arrival_time)
            if not data:
                sink.shutdown(socket.SHUT_RDWR)
                return
            with contextlib.suppress(OSError):
                sink.sendall(data)

    def _sleep_until(self, deadline: float) -> None:
        if (seconds := deadline - time.monotonic()) > 0:
            self._disconnected.wait(seconds)

    def disconnect(self) -> None:
        """Shut down all connections and the listening socket."""
        self._disconnected.set()
        for sock in self._sockets:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()
        for thread in self._threads:
            thread.join()
        for sock in self._sockets:
            sock.close()
