"""The cgroup namespace of a libvirt host."""

import functools
from pathlib import Path

from .cgroup import CGROUP_ROOT, MemoryCgroup
from .root import run_as_root, write_as_root
from .wait import wait_for


class HostCgroup(MemoryCgroup):
    """The root of a LibvirtHost's cgroup namespace, and the ancestor of its domains' cgroups."""

    def __init__(self) -> None:
        super().__init__()
        self.version = 1 if self.path.is_relative_to(CGROUP_ROOT / "memory") else 2
        self._limit_file = "memory.limit_in_bytes" if self.version == 1 else "memory.max"
        self.callback(self._remove_descendants)
        # In v2 the root must have no process, so libvirt-host and all commands are in a child.
        run_as_root("mkdir", self.path / "host")
        self.command_prefix = [*self.prefix[:-1], str(self.path / "host/cgroup.procs")]

    def move_processes_to_child(self) -> None:
        for pid in (self.path / "cgroup.procs").read_text().split():
            write_as_root(self.path / "host/cgroup.procs", pid)
        if self.version == 2:
            write_as_root(self.path / "cgroup.subtree_control", "+memory")

    def set_partition_limit(self, limit: int | None) -> None:
        """Limit the parent of all domains' cgroups to `limit` bytes, or remove that limit."""
        run_as_root("mkdir", "-p", self.path / "machine")
        unlimited = -1 if self.version == 1 else "max"
        write_as_root(self.path / "machine" / self._limit_file, limit or unlimited)

    def _remove_descendants(self) -> None:
        for directory, _, _ in self.path.walk(top_down=False):
            if directory != self.path:
                is_empty = functools.partial(_has_no_process, directory)
                wait_for(is_empty, f"{directory} to be empty")
                run_as_root("rmdir", directory)

    def get_memory_limit(self, membership: str) -> int:
        """Return the lowest limit of a process whose /proc/PID/cgroup contains `membership`."""
        controller = "memory" if self.version == 1 else ""
        entries = (line.split(":", 2) for line in membership.splitlines())
        leaf = Path(next(path.lstrip("/") for _, names, path in entries if names == controller))
        files = [self.path / cgroup / self._limit_file for cgroup in (leaf, *leaf.parents)]
        limits = [file.read_text().strip() for file in files if file.exists()]
        return min(int(limit) for limit in limits if limit != "max")


def _has_no_process(cgroup: Path) -> bool:
    return not (cgroup / "cgroup.procs").read_text()
