"""An independent oracle for the free pages of a stopped Linux guest, from a RAM dump.

The product walks the allocator's free lists.  This module reads each page's struct page.
"""

import functools
import mmap

from harness import RamDump
from harness.units import PAGE_SIZE

KERNEL_TEXT_BASE = 0xFFFFFFFF80000000
ADDRESS_MASK = (1 << 52) - PAGE_SIZE
LARGE_PAGE_FLAG = 0x80
PAGES_PER_SECTION = 1 << 15
SECTION_FLAGS_MASK = 0x3F
MAX_ORDER = 10


def read_vmcoreinfo(dump: RamDump) -> dict[str, str]:
    """The kernel keeps the text at the start of a page, even without the vmcoreinfo device."""
    for path in dump.ranges.values():
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
            for offset in range(0, len(memory), PAGE_SIZE):
                if memory[offset : offset + 10] == b"OSRELEASE=":
                    text = memory[offset : offset + PAGE_SIZE].partition(b"\0")[0].decode()
                    return dict(line.split("=", 1) for line in text.splitlines())
    raise LookupError("no vmcoreinfo in the dump")


class PageAllocator:
    def __init__(self, dump: RamDump) -> None:
        self._read_page = functools.cache(dump.read_page)
        self._info = read_vmcoreinfo(dump)
        root = int(self._info["SYMBOL(init_top_pgt)"], 16)
        self._root = root - KERNEL_TEXT_BASE + self._get_number("NUMBER(phys_base)")
        self._top_shift = 48 if self._get_number("NUMBER(pgtable_l5_enabled)") else 39

    def _get_number(self, key: str) -> int:
        return int(self._info[key])

    def _read_physical(self, address: int, size: int = 8) -> int:
        offset = address % PAGE_SIZE
        return int.from_bytes(self._read_page(address - offset)[offset : offset + size], "little")

    def _read_virtual(self, address: int, size: int = 8) -> int:
        table = self._root
        for shift in range(self._top_shift, 11, -9):
            entry = self._read_physical(table + (address >> shift) % 512 * 8)
            assert entry & 1, f"{address:#x} is not mapped"
            table = entry & ADDRESS_MASK
            if entry & LARGE_PAGE_FLAG:
                break
        return self._read_physical(table + address % (1 << shift), size)

    def _read_field(self, frame: int, field: str, size: int) -> int:
        section_size = self._get_number("SIZE(mem_section)")
        root, index = divmod(frame // PAGES_PER_SECTION, PAGE_SIZE // section_size)
        sections = self._read_virtual(int(self._info["SYMBOL(mem_section)"], 16) + root * 8)
        memmap = self._read_virtual(sections + index * section_size) & ~SECTION_FLAGS_MASK
        page = memmap + frame * self._get_number("SIZE(page)")
        return self._read_virtual(page + self._get_number(f"OFFSET(page.{field})"), size)

    def is_free(self, address: int) -> bool:
        """Return whether the page at `address` is in a free block of the buddy allocator."""
        buddy_marker = self._get_number("NUMBER(PAGE_BUDDY_MAPCOUNT_VALUE)") % (1 << 32)
        heads = ((order, address // PAGE_SIZE >> order << order) for order in range(MAX_ORDER + 1))
        return any(
            self._read_field(head, "_mapcount", 4) == buddy_marker
            and self._read_field(head, "private", 8) >= order
            for order, head in heads
        )

    def is_in_hint_block(self, address: int) -> bool:
        """The balloon allocates MAX_ORDER blocks, in which only the head page has a refcount."""
        head = address // PAGE_SIZE >> MAX_ORDER << MAX_ORDER
        frames = head, head + 1, head + (1 << MAX_ORDER) - 1
        return [self._read_field(frame, "_refcount", 4) for frame in frames] == [1, 0, 0] and not (
            self._read_field(head + 1, "compound_head", 8) & 1
        )
