"""A process's statistics from /proc.  Sizes are in bytes."""

import contextlib
import os
import re
from pathlib import Path


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._proc = Path("/proc", str(pid))

    def get_size(self, field: str, file: str = "status") -> int:
        match = re.search(rf"^{field}:\s+(\d+) kB", (self._proc / file).read_text(), re.MULTILINE)
        if not match:
            raise LookupError(f"no {field} in {self._proc / file}")
        return int(match[1]) * 1024

    def get_rss(self) -> int:
        return self.get_size("VmRSS")

    def get_peak_rss(self) -> int:
        return self.get_size("VmHWM")

    def reset_peak_rss(self) -> None:
        (self._proc / "clear_refs").write_text("5")

    def get_mappings(self, field: str = "Rss") -> dict[int, int]:
        """Return the smaps value `field` of each mapping, by start address."""
        smaps = (self._proc / "smaps").read_text()
        matches = re.findall(
            rf"^([0-9a-f]+)-.*?^{field}:\s+(\d+) kB", smaps, re.MULTILINE | re.DOTALL
        )
        return {int(start, 16): int(size) * 1024 for start, size in matches}

    def count_in_core_dump(self, pattern: bytes) -> int:
        """Count `pattern` in the resident writable mappings that a core dump would include."""
        smaps = (self._proc / "smaps").read_text()
        mappings = re.findall(
            r"^(\w+)-(\w+) rw.*?^Rss: +(\d+).*?^VmFlags:(.*?)$", smaps, re.MULTILINE | re.DOTALL
        )
        count = 0
        with (self._proc / "mem").open("rb", buffering=0) as memory:
            for start, end, rss, flags in mappings:
                if int(rss) and "dd" not in flags.split():
                    size = int(end, 16) - int(start, 16)
                    count += os.pread(memory.fileno(), size, int(start, 16)).count(pattern)
        return count

    def get_bytes_read(self) -> int:
        """Return the bytes read from storage, which excludes page cache hits."""
        fields = dict(line.split(": ") for line in (self._proc / "io").read_text().splitlines())
        return int(fields["read_bytes"])

    def get_cpu_time_ns(self) -> int:
        """Return the user and system time of all threads, including a KVM guest's time."""
        fields = (self._proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) * 10**9 // os.sysconf("SC_CLK_TCK")

    def get_thread_names(self) -> list[str]:
        names = []
        for task in (self._proc / "task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                names.append((task / "comm").read_text().strip())
        return sorted(names)

    def get_fd_targets(self) -> list[str]:
        """Return each descriptor's target: a path, or a name like "anon_inode:[userfaultfd]"."""
        targets = []
        for fd in (self._proc / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(fd))
        return sorted(targets)
