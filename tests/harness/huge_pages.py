"""Transparent huge pages that back a guest's main RAM block.  Sizes are in bytes."""

from pathlib import Path

from .ram import get_host_address_range
from .vm import VM

THP_MODE = Path("/sys/kernel/mm/transparent_hugepage/enabled")
MIN_BASELINE = 16 << 20


def get_huge_ram(vm: VM) -> int:
    """Exclude QEMU's other huge pages, such as those of TCG's code buffer."""
    block = get_host_address_range(vm)
    mappings = vm.process.get_mappings("AnonHugePages")
    return sum(size for start, size in mappings.items() if start in block)


def get_khugepaged_size() -> int:
    """Return the total that khugepaged has collapsed on this host, without MADV_COLLAPSE."""
    return int((THP_MODE.parent / "khugepaged/pages_collapsed").read_text()) << 21


def require_huge_ram(vm: VM) -> int:
    """Return get_huge_ram() as a baseline.  Fail if it is below MIN_BASELINE."""
    size = get_huge_ram(vm)
    if size < MIN_BASELINE:
        mode = THP_MODE.read_text().strip() if THP_MODE.exists() else "missing"
        raise AssertionError(
            f"this test needs transparent huge pages: they back {size} bytes of guest RAM,"
            f" expected at least {MIN_BASELINE}; {THP_MODE} is '{mode}'"
        )
    return size
