"""Dumps of guest-physical memory, and the host memory that backs it."""

import dataclasses
import re
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .accel import get_accelerator
from .units import PAGE_SIZE
from .vm import VM

_CHUNK_SIZE = 256 * PAGE_SIZE


def _is_wall_clock(old: bytes, new: bytes) -> bool:
    """Return whether two pages differ only in KVM's wall clock, which each restore rewrites.

    Its fields are 32 bits each: version, seconds and nanoseconds.
    """

    def is_timestamp(page: bytes, offset: int) -> bool:
        version, seconds, nanoseconds = map(int, struct.unpack_from("<3I", page, offset))
        return version % 2 == 0 and abs(seconds - time.time()) < 1e7 and nanoseconds < 1e9

    # Two loads of one image have the same version, and may have the same second.
    first = next(
        offset
        for offset in range(0, PAGE_SIZE, 4)
        if old[offset : offset + 4] != new[offset : offset + 4]
    )
    return any(
        old[offset + 12 :] == new[offset + 12 :]
        and is_timestamp(old, offset)
        and is_timestamp(new, offset)
        for offset in range(max(first - 8, 0), min(first, PAGE_SIZE - 12) + 1, 4)
    )


@dataclasses.dataclass(frozen=True)
class RamDump:
    ranges: dict[range, Path]  # guest-physical addresses, and the file with their bytes

    def read_page(self, address: int) -> bytes:
        address_range = next(
            address_range for address_range in self.ranges if address in address_range
        )
        with self.ranges[address_range].open("rb") as file:
            file.seek(address - address_range.start)
            return file.read(PAGE_SIZE)

    def _read_chunks(self) -> Iterator[tuple[int, bytes]]:
        for address_range, path in self.ranges.items():
            with path.open("rb") as file:
                for address in address_range[::_CHUNK_SIZE]:
                    yield address, file.read(_CHUNK_SIZE)

    def diff_pages(self, other: RamDump) -> list[int]:
        """Return the addresses of the pages that differ, except the one with KVM's wall clock."""
        if list(self.ranges) != list(other.ranges):
            raise ValueError(f"different memory maps: {list(self.ranges)}, {list(other.ranges)}")
        pages = [
            address + offset
            for (address, chunk), (_, other_chunk) in zip(
                self._read_chunks(), other._read_chunks(), strict=True
            )
            if chunk != other_chunk
            for offset in range(0, len(chunk), PAGE_SIZE)
            if chunk[offset : offset + PAGE_SIZE] != other_chunk[offset : offset + PAGE_SIZE]
        ]
        if get_accelerator() == "kvm":
            clocks = [
                page
                for page in pages
                if _is_wall_clock(self.read_page(page), other.read_page(page))
            ]
            if clocks:
                pages.remove(clocks[0])
        return pages


def _get_ram_ranges(vm: VM) -> list[range]:
    view = next(text for text in vm.hmp("info mtree -f").split("FlatView") if '"memory"' in text)
    matches = re.findall(r"(\w{16})-(\w{16}) \(prio -?\d+, (?:nv-)?(?:ram|rom|romd)\)", view)
    if not matches:
        raise LookupError(f"no RAM in this memory map:\n{view}")
    return [range(int(first, 16), int(last, 16) + 1) for first, last in matches]


def dump_ram(vm: VM) -> RamDump:
    """Copy all mapped RAM, ROM and flash of a stopped guest.  This touches every page."""
    directory = Path(tempfile.mkdtemp(prefix="ram-", dir=vm.directory))
    ranges = {
        address_range: directory / f"{address_range.start:x}"
        for address_range in _get_ram_ranges(vm)
    }
    for address_range, path in ranges.items():
        vm.qmp("pmemsave", val=address_range.start, size=len(address_range), filename=str(path))
    return RamDump(ranges)


def get_host_address_range(vm: VM) -> range:
    """Return the host virtual addresses of the main RAM block of a guest with one NUMA node."""
    probe_address = 1 << 20  # above the firmware's areas, where address and offset are equal
    start = int(vm.hmp(f"gpa2hva {probe_address:#x}").split()[-1], 16) - probe_address
    return range(start, start + (vm.config.memory << 20))


def get_resident_ram(vm: VM) -> int:
    """Return the resident bytes of the main RAM block."""
    block = get_host_address_range(vm)
    return sum(rss for start, rss in vm.process.get_mappings().items() if start in block)
