"""Access to guest-physical memory and MMIO through QEMU's qtest protocol."""

import socket

from .host import TestHost
from .vm import VM


class Qtest:
    def __init__(self, test_host: TestHost, vm: VM) -> None:
        local_socket, qemu_socket = socket.socketpair()
        self._socket = test_host.enter_context(local_socket)
        with qemu_socket:
            vm.send_fd("qtest", qemu_socket.fileno())
        address = {"type": "fd", "data": {"str": "qtest"}}
        backend = {"type": "socket", "data": {"addr": address, "server": False}}
        vm.qmp("chardev-add", id="qtest", backend=backend)
        vm.qmp("object-add", qom_type="qtest", id="qtest", chardev="qtest", log="none")

    def send(self, command: str) -> list[str]:
        """Send `command`, and return the fields of the reply after "OK"."""
        self._socket.sendall(f"{command}\n".encode())
        status, *fields = self._socket.recv(100).decode().split()
        if status != "OK":
            raise RuntimeError(f"'{command}' returned {status} {fields}, expected OK")
        return fields
