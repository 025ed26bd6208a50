"""Operations on a running guest whose lazy load is in progress."""

import os
import shutil

import pytest
from marks import mark_cases

from harness import STOCK, Memcheck, get_resident_ram, migrate, save, wait_for, wait_migration
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.cli import run_halite
from harness.config import MEMFD_BACKEND
from harness.huge_pages import get_huge_ram, require_huge_ram
from harness.migration import wait_migration_status
from harness.slow_load import SlowLoad


@pytest.fixture
def start_load(memcheck_guest, test_host):
    def start(source=None, **changes):
        source = source or memcheck_guest()
        load = SlowLoad(test_host, source, save_checkpoint(source), **changes)
        load.vm.resume().http_get()
        load.assert_loading()
        return load

    return start


def test_completion_releases_resources_and_restores_huge_pages(memcheck_guest, start_load):
    source = memcheck_guest()
    load = start_load(source)
    process = load.vm.process
    assert {"halite/fault", "halite/load"} <= set(process.get_thread_names())
    assert {"anon_inode:[userfaultfd]", str(load.image)} <= set(process.get_fd_targets())
    assert "load: lazy, image in use" in load.vm.hmp("info halite")

    info = load.finish()
    assert (info["status"], info["remaining"], info["needs-image"]) == ("completed", 0, False)
    assert not [name for name in process.get_thread_names() if name.startswith("halite")]
    assert not {"anon_inode:[userfaultfd]", str(load.image)} & set(process.get_fd_targets())
    assert get_huge_ram(load.vm) >= 0.9 * min(require_huge_ram(source), get_resident_ram(load.vm))


def test_preallocated_ram_is_resident_again(start_load):
    load = start_load(backend="memory-backend-ram,prealloc=on")
    load.finish()
    assert get_resident_ram(load.vm) == load.vm.config.memory << 20
    Memcheck(load.vm).verify()


@pytest.mark.parametrize("capabilities", [["halite"], []])
@pytest.mark.parametrize(
    "target",
    mark_cases(
        ["file:{}", "exec:cat >{}", "file:{}.other"], slow=["exec:cat >{}", "file:{}.other"]
    ),
)
def test_save(start_load, test_host, capabilities, target):
    load = start_load()
    load.unthrottle_after_delay()
    save(load.vm, target.format(load.image), *capabilities)
    written = f"{load.image}.other" if "other" in target else load.image
    Memcheck(test_host.restore(load.vm, written, prefix=()).resume()).verify()
    Memcheck(load.vm.resume()).verify()


def test_cancel_a_save_that_waits_for_the_load(start_load, test_host):
    load = start_load()
    load.vm.set_capabilities("halite")
    load.vm.qmp("migrate", uri=f"file:{test_host.directory}/other")
    load.vm.qmp("migrate_cancel")
    wait_migration_status(load.vm, "cancelled")
    load.assert_loading()
    Memcheck(load.vm).verify()


def test_migrate_to_stock(start_load, test_host):
    load = start_load()
    destination = test_host.start_destination(load.vm, qemu=STOCK, prefix=())
    load.unthrottle_after_delay()
    migrate(load.vm, destination)
    Memcheck(destination).verify()


def test_background_snapshot(start_load, test_host):
    load = start_load()
    load.unthrottle_after_delay()
    save(load.vm, test_host.directory / "snapshot", "background-snapshot")
    Memcheck(load.vm).verify()


def test_dump_over_the_image(start_load):
    load = start_load()
    load.unthrottle_after_delay()
    load.vm.qmp("dump-guest-memory", paging=False, protocol=f"file:{load.image}")
    assert load.image.read_bytes()[:4] == b"\x7fELF"
    Memcheck(load.vm).verify()


def test_external_writer_blocks_until_the_load_completes(start_load):
    load = start_load()
    assert load.vm.qmp("query-halite")["leased"]
    load.unthrottle_after_delay()
    load.image.write_bytes(b"gone")
    load.finish()
    Memcheck(load.vm).verify()


def test_deleting_the_image(start_load):
    load = start_load()
    load.image.unlink()
    Memcheck(load.vm).verify()
    assert load.finish()["status"] == "completed"


def test_savevm_with_halite_on(start_load):
    load = start_load()
    load.vm.set_capabilities("halite")
    load.vm.run("echo before >/dev/shm/mark")
    load.unthrottle_after_delay()
    assert load.vm.hmp("savevm one") == ""
    load.vm.run("echo after >/dev/shm/mark")
    assert load.vm.hmp("loadvm one") == ""
    assert load.vm.run("cat /dev/shm/mark") == "before\n"
    Memcheck(load.vm).verify()


def test_loadvm_is_not_overwritten_by_the_load(memcheck_guest, start_load):
    source = memcheck_guest()
    source.run("echo before >/dev/shm/mark")
    assert source.hmp("savevm one") == ""
    source.run("echo after >/dev/shm/mark")
    load = start_load(source)
    load.unthrottle_after_delay()
    assert load.vm.hmp("loadvm one") == ""
    load.finish()
    assert load.vm.run("cat /dev/shm/mark") == "before\n"
    Memcheck(load.vm).verify()


@pytest.mark.slow
def test_reset(start_load):
    load = start_load()
    load.vm.qmp("system_reset")
    load.vm.wait_event("RESET")
    load.unthrottle_after_delay()
    load.vm.wait_http_ready()
    assert load.finish()["status"] == "completed"


def test_quit(start_load):
    load = start_load()
    assert load.vm.quit() == 0
    run_halite("verify", load.image, check=True)


@pytest.mark.parametrize("backend", mark_cases([None, MEMFD_BACKEND], slow=[MEMFD_BACKEND]))
def test_ballooned_pages_stay_discarded(memcheck_guest, start_load, backend):
    # With init_on_alloc, the guest would fault each page in before it gives it to the balloon.
    source = memcheck_guest(memory=512, vmcoreinfo=False, append="init_on_alloc=0")
    source.run("head -c 180M /dev/urandom >/dev/shm/noise && rm /dev/shm/noise")
    load = start_load(source, backend=backend)
    load.vm.qmp("balloon", value=200 << 20)
    wait_for(lambda: load.vm.qmp("query-balloon")["actual"] == 200 << 20, "the balloon")
    load.assert_loading()
    load.finish()
    assert get_resident_ram(load.vm) < 256 << 20
    load.vm.qmp("balloon", value=512 << 20)
    Memcheck(load.vm).verify()


def test_file_passed_as_a_descriptor_loads_lazily(guest, test_host):
    source = guest()
    image = shutil.move(save_checkpoint(source), test_host.directory)
    vm = test_host.start_destination(source)
    fd = os.open(image, os.O_RDONLY)
    vm.qmp("migrate-incoming", uri=vm.send_fd("image", fd))
    os.close(fd)
    wait_migration(vm)
    assert vm.resume().http_get()
    assert wait_loaded(vm)["lazy"]
