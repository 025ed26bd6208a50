"""Repeated measurements."""

import collections
import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence


class Samples(list[float]):
    """Formats as "median (minimum-maximum)"."""

    @property
    def median(self) -> float:
        return statistics.median(self)

    def __format__(self, spec: str) -> str:
        if not self:
            return "-"
        spread = f" ({min(self):{spec}}-{max(self):{spec}})" if len(self) > 1 else ""
        return f"{self.median:{spec}}{spread}"


class Timings(collections.defaultdict[str, Samples]):
    """Times in seconds, and sizes in MiB."""

    def __init__(self) -> None:
        super().__init__(Samples)

    @contextlib.contextmanager
    def measure(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self[name].append(time.monotonic() - start)


def interleave[T](cases: Sequence[T], repeats: int) -> Iterator[T]:
    """Yield each case once per round, rotating the order so that drift affects all equally."""
    for repeat in range(repeats):
        for index in range(len(cases)):
            yield cases[(repeat + index) % len(cases)]
