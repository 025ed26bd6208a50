"""Control of tests/guest/memcheck.c from the host."""

from typing import Protocol


class Guest(Protocol):
    def run(self, command: str) -> str: ...


class Memcheck:
    """Each method raises CommandError if memcheck has ever found a corrupt page."""

    def __init__(self, vm: Guest) -> None:
        self._vm = vm

    def start(
        self, mib: int = 32, threads: int = 2, rate: int = 0, alloc: int = 0, files: int = 0
    ) -> None:
        """Rewrite `mib` MiB at `rate` MiB/s (0: unlimited) in `threads` threads.

        Also allocate and free `alloc` MiB, and rewrite a file of `files` MiB, in a loop.
        """
        self._vm.run(f"memcheck start -m {mib} -t {threads} -r {rate} -a {alloc} -f {files}")

    def run_command(self, name: str) -> dict[str, int]:
        """Run status, verify, pause, resume, corrupt or stop.  Return memcheck's counters."""
        fields = (field.split("=") for field in self._vm.run(f"memcheck {name}").split())
        return {key: int(value) for key, value in fields}

    def verify(self) -> dict[str, int]:
        """Check every page now."""
        return self.run_command("verify")
