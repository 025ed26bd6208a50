"""Polling with a deadline."""

import time
from collections.abc import Callable

from .accel import NESTED

TIMEOUT = 480.0 if NESTED else 120.0
# Nested, one poll of QEMU takes milliseconds of CPU time, which the guests then lack.
INTERVAL_FACTOR = 20 if NESTED else 1


def wait_for[T](
    predicate: Callable[[], T | None],
    description: str,
    timeout: float = TIMEOUT,
    interval: float = 0.01,
) -> T:
    """Poll `predicate`, and return its first true value.  Raise TimeoutError after `timeout` s."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {description}")
        time.sleep(min(interval * INTERVAL_FACTOR, 0.5))
    return value
