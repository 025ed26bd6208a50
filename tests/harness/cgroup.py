"""Memory cgroups, v1 or v2.  They need root or sudo.  Sizes are in bytes."""

import contextlib
import uuid
from pathlib import Path

from .root import SUDO, run_as_root, write_as_root
from .wait import wait_for

CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_own_cgroup(controller: str) -> str:
    """Return this process's cgroup in the hierarchy of `controller`, which is "" for v2."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return next(path.lstrip("/") for _, names, path in entries if controller in names.split(","))


class MemoryCgroup(contextlib.ExitStack):
    """A new cgroup without swap.  Enter it into a TestHost, then start QEMU with `prefix`."""

    def __init__(self) -> None:
        super().__init__()
        self._v1 = (CGROUP_ROOT / "memory").is_dir()
        name = f"halite-test-{uuid.uuid4().hex[:12]}"
        if self._v1:
            self.path = CGROUP_ROOT / "memory" / get_own_cgroup("memory") / name
        else:
            # A v2 cgroup that has processes cannot pass a controller on to its children.
            write_as_root(CGROUP_ROOT / "cgroup.subtree_control", "+memory")
            self.path = CGROUP_ROOT / name
        run_as_root("mkdir", self.path)
        self.callback(self._remove)
        swap_file = self.path / ("memory.swappiness" if self._v1 else "memory.swap.max")
        write_as_root(swap_file, 0)
        # Memory stays charged to the cgroup that allocated it, so QEMU must start in this one.
        join_script = f'echo $$ | {" ".join(SUDO)} tee "$0" >/dev/null && exec "$@"'
        self.prefix = ["sh", "-c", join_script, str(self.path / "cgroup.procs")]

    def _remove(self) -> None:
        wait_for(lambda: not (self.path / "cgroup.procs").read_text(), "the cgroup to be empty")
        run_as_root("rmdir", self.path)

    def _read_counters(self, file_name: str) -> dict[str, int]:
        lines = (self.path / file_name).read_text().splitlines()
        return {key: int(value) for key, value in map(str.split, lines)}

    def get_usage(self) -> int:
        """Return the charged memory, less the page cache that the kernel can reclaim."""
        stat = self._read_counters("memory.stat")
        usage_file = self.path / ("memory.usage_in_bytes" if self._v1 else "memory.current")
        return int(usage_file.read_text()) - stat["active_file"] - stat["inactive_file"]

    def set_limit(self, limit: int) -> None:
        write_as_root(self.path / ("memory.limit_in_bytes" if self._v1 else "memory.max"), limit)

    def set_headroom(self, headroom: int) -> int:
        """Set the limit to `headroom` above the current usage, and return the limit."""
        limit = self.get_usage() + headroom
        self.set_limit(limit)
        return limit

    def get_oom_kill_count(self) -> int:
        file_name = "memory.oom_control" if self._v1 else "memory.events"
        return self._read_counters(file_name)["oom_kill"]
