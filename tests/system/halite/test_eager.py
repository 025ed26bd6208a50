"""Where a lazy load is unsafe or not permitted, the same image loads eagerly."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, Memcheck, dump_ram, save, wait_for
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.config import MEMFD_BACKEND
from harness.root import run_as_root
from harness.slow_load import SlowLoad

HIDE_USERFAULTFD = 'mount --bind /dev/null /dev/userfaultfd && exec "$@"'


def assert_eager(source, restored, cause):
    info = wait_loaded(restored)
    assert not info["lazy"] and cause in info["eager-reason"] and info["remaining"] == 0
    assert cause in restored.hmp("info halite")
    assert dump_ram(source).diff_pages(dump_ram(restored)) == []
    Memcheck(restored.resume()).verify()


@pytest.fixture
def source(memcheck_guest):
    return memcheck_guest(vmcoreinfo=False)


def test_eager_load_on_request(source, test_host):
    option = ["-global", "migration.halite-lazy=off"]
    assert_eager(
        source, test_host.restore(source, save_checkpoint(source), args=option), "halite-lazy"
    )


def test_eager_load_from_exec_uri(source, test_host):
    source.qmp("stop")
    save(source, f"exec:cat >{test_host.directory}/image", "halite")
    restored = test_host.start_destination(source)
    restored.qmp("migrate-incoming", uri=f"exec:cat {test_host.directory}/image")
    assert_eager(source, restored, "pipe")


def test_eager_load_from_a_pipe_between_qemus(source, test_host):
    source.qmp("stop")
    restored = test_host.start_destination(source)
    read_fd, write_fd = os.pipe()
    restored.qmp("migrate-incoming", uri=restored.send_fd("image", read_fd))
    uri = source.send_fd("image", write_fd)
    os.close(read_fd)
    os.close(write_fd)
    save(source, uri, "halite")
    assert_eager(source, restored, "pipe")


def test_eager_load_without_userfaultfd(source, test_host):
    prefix = ["unshare", "-Urm", "sh", "-c", HIDE_USERFAULTFD, "sh"]
    assert_eager(
        source, test_host.restore(source, save_checkpoint(source), prefix=prefix), "userfaultfd"
    )


def test_eager_load_into_a_file_with_stale_content(source, test_host):
    ram = test_host.directory / "ram"
    ram.write_bytes(b"\x5a" * (source.config.memory << 20))
    backend = f"memory-backend-file,share=on,mem-path={ram}"
    assert_eager(
        source, test_host.restore(source, save_checkpoint(source), backend=backend), "file"
    )


@pytest.mark.slow
def test_eager_load_into_hugetlbfs(source, test_host):
    previous_limit = Path("/proc/sys/vm/nr_overcommit_hugepages").read_text().strip()
    run_as_root("sysctl", f"vm.nr_overcommit_hugepages={int(previous_limit) + 128}")
    test_host.callback(run_as_root, "sysctl", f"vm.nr_overcommit_hugepages={previous_limit}")
    restored = test_host.restore(
        source, save_checkpoint(source), backend=f"{MEMFD_BACKEND},hugetlb=on"
    )
    assert_eager(source, restored, "hugetlbfs")


def test_eager_load_into_locked_memory(source, test_host):
    restored = test_host.restore(
        source, save_checkpoint(source), args=["-overcommit", "mem-lock=on"]
    )
    assert_eager(source, restored, "mem-lock")


def test_eager_load_with_trailing_data(source, test_host):
    image = save_checkpoint(source)
    with image.open("ab") as file:
        file.write(bytes(4096))
    assert_eager(source, test_host.restore(source, image), "added to")


def start_vhost_user_disk(test_host, name):
    path = test_host.directory / name
    daemon = subprocess.Popen(
        [
            BUILD / "stock/bin/qemu-storage-daemon",
            *("--blockdev", "null-co,node-name=d,read-zeroes=on"),
            *("--export", f"vhost-user-blk,id=e,node-name=d,addr.type=unix,addr.path={path}"),
        ]
    )
    test_host.callback(daemon.wait)
    test_host.callback(daemon.kill)
    wait_for(path.exists, "the vhost-user socket")
    return ["-chardev", f"socket,id=vu,path={path}"]


def test_eager_load_with_vhost_user(source, test_host):
    args = [
        *start_vhost_user_disk(test_host, "vu"),
        "-device",
        "vhost-user-blk-pci,chardev=vu,num-queues=1,addr=10",
    ]
    restored = test_host.restore(source, save_checkpoint(source), backend=MEMFD_BACKEND, args=args)
    assert_eager(source, restored, "vhost-user")


def test_plugging_vhost_user_waits_for_the_load(source, test_host):
    args = [*start_vhost_user_disk(test_host, "vu"), "-device", "pcie-root-port,id=rp0,addr=10"]
    load = SlowLoad(test_host, source, save_checkpoint(source), backend=MEMFD_BACKEND, args=args)
    load.unthrottle_after_delay()
    load.vm.qmp("device_add", driver="vhost-user-blk-pci", chardev="vu", num_queues=1, bus="rp0")
    assert load.vm.qmp("query-halite")["remaining"] == 0
    Memcheck(load.vm.resume()).verify()
