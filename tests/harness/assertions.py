"""Assertions on a guest after a save or a restore."""

from pathlib import Path

from .checkpoint import save_checkpoint
from .cli import get_image_info, run_halite
from .memcheck import Memcheck
from .ram import RamDump, dump_ram
from .units import PAGE_SIZE
from .vm import VM
from .wait import wait_for


def assert_ram_equal_except_free(source: VM | RamDump, restored: VM, image: Path) -> list[int]:
    """Assert that only the image's free pages differ and are zero, and return their addresses."""
    before = dump_ram(source) if isinstance(source, VM) else source
    after = dump_ram(restored)
    differing_pages = before.diff_pages(after)
    assert len(differing_pages) == get_image_info(image)["pages"]["free"]
    assert all(after.read_page(address) == bytes(PAGE_SIZE) for address in differing_pages)
    return differing_pages


def assert_resources_released(vm: VM) -> None:
    wait_for(
        lambda: not any("halite" in name for name in vm.process.get_thread_names()),
        "threads to end",
    )
    assert "anon_inode:[userfaultfd]" not in vm.process.get_fd_targets()


def assert_recovers_from_failed_save(vm: VM) -> None:
    """Assert that the guest runs, its RAM is intact, its disk is writable and a new save works."""
    wait_for(lambda: vm.qmp("query-halite")["status"] == "failed", "the failure")
    wait_for(lambda: vm.get_status() == "running", "the guest to run")
    assert_resources_released(vm)
    Memcheck(vm).verify()
    vm.run("echo kept >/root/mark && sync")
    vm.set_capabilities("pause-before-switchover", state=False)
    run_halite("verify", save_checkpoint(vm, "again"), check=True)
