"""The harness's checks detect faults, and the guests have the features that tests rely on."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from harness import STOCK, CommandError, Memcheck, dump_ram, http_client, nested
from harness.huge_pages import require_huge_ram

# Executes its arguments after prctl(PR_SET_THP_DISABLE, 1).
WITHOUT_THP = [
    *(sys.executable, "-c"),
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(41, 1, 0, 0, 0);"
    " os.execvp(sys.argv[1], sys.argv[1:])",
]


def test_memcheck_detects_a_bit_flip(guest):
    memcheck = Memcheck(guest(qemu=STOCK))
    memcheck.start(mib=4)
    memcheck.run_command("pause")
    assert memcheck.verify()["errors"] == 0
    memcheck.run_command("corrupt")
    with pytest.raises(CommandError, match="errors=1"):
        memcheck.verify()


def test_ram_dumps_differ_where_the_guest_wrote(guest):
    vm = guest(qemu=STOCK)
    vm.qmp("stop")
    before = dump_ram(vm)
    assert dump_ram(vm).diff_pages(before) == []

    vm.qmp("cont")
    vm.run("yes halite. | head -c 1M >/dev/shm/marker")
    vm.qmp("stop")
    after = dump_ram(vm)
    pages = [after.read_page(address) for address in after.diff_pages(before)]
    assert pages.count(b"halite.\n" * 512) >= 256


def test_kernel_publishes_vmcoreinfo(test_host, guest):
    core = test_host.directory / "core"
    guest(qemu=STOCK).qmp(
        "dump-guest-memory", paging=False, protocol=f"file:{core}", begin=0, length=4096
    )
    assert b"SYMBOL(mem_section)=" in core.read_bytes()


def test_huge_page_baseline_fails_without_thp(guest):
    with pytest.raises(AssertionError, match="needs transparent huge pages: they back 0 bytes"):
        require_huge_ram(guest(qemu=STOCK, prefix=WITHOUT_THP))


def test_unanswered_http_request_is_reported(guest):
    """nginx's listening socket accepts the request, and the stopped worker never replies."""
    vm = guest(qemu=STOCK)
    assert vm.http_get()
    vm.run("pkill -STOP nginx")
    with pytest.raises(TimeoutError, match="accepted GET /: no reply"):
        vm.http_get(timeout=5)


def test_undelivered_http_request_is_distinguished_from_an_unanswered_one(guest):
    vm = guest(qemu=STOCK)
    vm.qmp("stop")
    with pytest.raises(TimeoutError, match="accepted no connection"):
        vm.http_get(timeout=2)


def test_second_http_connection_replaces_only_an_undelivered_request():
    def get_from_server(read_first_request):
        with socket.create_server((http_client.HOST, 0)) as server, ThreadPoolExecutor(1) as pool:
            server.settimeout(3)
            reply = pool.submit(http_client.http_get, server.getsockname()[1], "/", 3)
            with server.accept()[0] as first:
                if read_first_request:
                    first.recv(100)
                with server.accept()[0] as second:
                    second.recv(100)
                    second.sendall(b"HTTP/1.0 200 OK\r\n\r\nsecond")
                return reply.result()

    assert get_from_server(read_first_request=False) == b"second"
    with pytest.raises(TimeoutError):
        get_from_server(read_first_request=True)


def test_watchdog_needs_every_heartbeat(tmp_path):
    heartbeats = [tmp_path / "a", tmp_path / "b"]
    command = ["sh", "-c", 'for i in $(seq 30); do touch "$@"; sleep 0.1; done', "sh"]
    nested.run_with_watchdog([*command, "a", "b"], tmp_path, heartbeats, stall_timeout=2)
    with pytest.raises(nested.StallError, match="no b for 2 s"):
        nested.run_with_watchdog([*command, "a"], tmp_path, heartbeats, stall_timeout=2)


def test_only_a_stalled_outer_guest_is_retried(capsys):
    with mock.patch.object(nested, "run_command", side_effect=[1, 0]):
        assert nested.main(["--retry-stall", "pytest", "-x"]) == 1
    with mock.patch.object(
        nested, "run_command", side_effect=[nested.StallError("stalled"), 0]
    ) as run:
        assert nested.main(["--retry-stall", "pytest", "-x"]) == 0
    run.assert_called_with(["pytest", "-x"])
    assert "stalled; running the command once more" in capsys.readouterr().err
