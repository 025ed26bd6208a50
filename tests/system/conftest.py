"""Fixtures for tests that run QEMU."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import VM, Config, Template, TestHost, get_accelerator
from harness.accel import NESTED


def pytest_report_header() -> str:
    return f"accelerator: {get_accelerator()}"


@pytest.fixture(scope="session")
def template_cache(tmp_path_factory: pytest.TempPathFactory, worker_id: str) -> Path:
    """The run's cache of Templates, shared by all xdist workers."""
    base = tmp_path_factory.getbasetemp()
    return (base if worker_id == "master" else base.parent) / "templates"


@pytest.fixture
def test_host(tmp_path_factory: pytest.TempPathFactory) -> Iterator[TestHost]:
    """A TestHost that is cleaned up after the test."""
    with TestHost(tmp_path_factory.getbasetemp()) as test_host:
        yield test_host
        for vm in test_host.vms:
            print(vm.format_diagnostics())


@pytest.fixture
def guest(test_host: TestHost, template_cache: Path) -> Callable[..., VM]:
    """guest(setup=":", **config) starts a guest.  Each configuration boots only once per run."""

    def start(setup: str = ":", **config: Any) -> VM:
        prefix = config.pop("prefix", ())
        return Template(Config(**config), template_cache, setup).start(test_host, prefix=prefix)

    return start


@pytest.fixture
def memcheck_guest(guest: Callable[..., VM]) -> Callable[..., VM]:
    """Like `guest`, with memcheck rewriting and verifying memory in it."""
    return lambda **config: guest("memcheck start -m 32 -t 2 -r 16 -a 8", **config)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Print failures immediately in a nested run, which may stall before the summary."""
    if report.failed and NESTED:
        print(f"\n{report.longreprtext}\n{report.capstdout}", flush=True)
