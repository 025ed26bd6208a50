"""Domains under libvirt's AppArmor profiles in enforce mode."""

import pytest

from harness import Memcheck
from harness.domain import EMULATOR, STOCK_EMULATOR

pytestmark = pytest.mark.nested


def test_confined_qemu_loads_lazily_and_is_denied_nothing(host, start_slow_load):
    before = len(host.run("dmesg"))
    load = start_slow_load()
    web = load.domain
    label = host.run("sh", "-c", "cat /proc/$(cat /run/libvirt/qemu/web.pid)/attr/current")
    assert f"libvirt-{web.uuid} (enforce)" in label
    assert host.run_halite_json("doctor")["ok"]

    Memcheck(web).verify()
    load.get_flag_file("slow").unlink()
    web.wait_loaded()
    denials = [line for line in host.run("dmesg")[before:].splitlines() if "DENIED" in line]
    assert [line for line in denials if "halite" in line] == []


def can_open(domain, redirection):
    """Return whether the domain's profile allows `redirection`.  It allows a shell, for exec:."""
    confined = ["aa-exec", "-p", f"libvirt-{domain.uuid}", "--", "/bin/dash", "-c"]
    domain.host.run(*confined, ": </dev/null")
    return domain.host.try_run(*confined, f": {redirection}").returncode == 0


def test_only_a_domain_on_halites_qemu_gets_its_rules(host, domain):
    """libvirt itself gives each domain /dev/userfaultfd, so another of the rules is the probe."""
    web = domain(memory=64)
    for emulator in EMULATOR, STOCK_EMULATOR, EMULATOR:
        web.define("", emulator).virsh("start", "--paused")
        assert can_open(web, "</proc/self/pagemap") == (emulator == EMULATOR)
        web.virsh("destroy")


def test_memory_budget_may_read_its_files(make_host, domain):
    with (
        make_host(cgroups=True) as host,
        domain(on=host.install().start(), memory=64).define("", EMULATOR) as web,
    ):
        web.virsh("start", "--paused")
        web.virsh("memtune", "--hard-limit", "1G", "--live")
        assert web.get_memory_limit() == 1 << 30
        names = "max|high|current|stat|swap.max|swap.current|limit_in_bytes|usage_in_bytes"
        pattern = f".*/memory.({names}|memsw.(limit|usage)_in_bytes|swappiness)"
        files = host.run("find", "/sys/fs/cgroup", "-regextype", "egrep", "-regex", pattern)
        assert "/machine/" in files
        paths = [*files.split(), "/proc/meminfo", "/proc/self/cgroup", "/proc/self/status"]
        assert can_open(web, " ".join(f"<'{path}'" for path in paths))


def test_hook_under_another_prefix_does_not_block_other_domains(make_host, domain):
    with make_host() as host:
        host.run("/run/checkout/scripts/install")
        web = domain(on=host.start()).define()
        web.virsh("start", "--paused")
        host.restart()
        assert web.virsh("domstate") == "paused"
        web.close()
