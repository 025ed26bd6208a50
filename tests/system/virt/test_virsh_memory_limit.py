"""Saves, restores, snapshots and migrations under an enforced <memtune><hard_limit>.

To start a domain whose XML has a hard_limit, libvirt raises RLIMIT_MEMLOCK, for which root in a
container may lack CAP_SYS_RESOURCE.  So each new QEMU starts from XML without <memtune>, below a
parent cgroup with the same limit, and then gets its hard_limit again.
"""

import re

import pytest

from harness import STOCK, Config, Memcheck, Template
from harness.domain import Domain, build_metadata
from harness.migration import MAX_DOWNTIME_MS
from harness.paths import SOURCE_ROOT
from harness.save_file import TemplateSaveFile

# With 128 MiB, buffers sized by the small guest's RAM alone would fit too.
HEADROOM_MIB = {"small": 64, "server": 128}
WARM_SERVER = SOURCE_ROOT / "tests/guest/warm/server"

# memcheck rewrites more memory than the headroom could hold a copy of.
GUESTS = {
    "small": (Config(qemu=STOCK, memory=384), "memcheck start -m 176 -t 1"),
    "server": (
        Config(qemu=STOCK, guest="server", memory=2048),
        f"({WARM_SERVER.read_text()}) && memcheck start -m 256 -t 1",
    ),
}


@pytest.fixture(scope="module")
def hosts(make_host):
    with (
        make_host(patched=True, cgroups=True) as first,
        make_host(patched=True, cgroups=True) as second,
    ):
        yield first.install().start(), second.install().start()


def verify_and_limit(domain, limit):
    """QEMU is the only process in the cgroup, so an OOM kill makes memcheck fail."""
    assert domain.get_memory_limit() == limit
    domain.virsh("memtune", "--live", "--hard-limit", f"{limit}B")
    Memcheck(domain).verify()


def write_without_memtune(domain, xml):
    xml, count = re.subn("<memtune>.*?</memtune>", "", xml, flags=re.DOTALL)
    assert count
    (domain.local_directory / "next.xml").write_text(xml)
    return domain.directory / "next.xml"


@pytest.mark.parametrize(
    "guest_name",
    ["small", pytest.param("server", marks=[pytest.mark.long, pytest.mark.timeout(1800)])],
)
@pytest.mark.slow
def test_operations_fit_the_hard_limit(hosts, libvirt, template_cache, guest_name):
    first, second = hosts
    config, setup = GUESTS[guest_name]
    config = config.replace(machine=libvirt.machine)
    save_file = TemplateSaveFile(Template(config, template_cache, setup), first.images)
    with Domain(first, config) as web:
        web.callback(lambda: print(first.read_log("web"), second.read_log("web"), sep="\n"))
        for host in hosts:
            web.callback(host.cgroup.set_partition_limit, None)
        web.define(build_metadata("<halite:save/><halite:mig/>")).resume_from(save_file)
        Memcheck(web).verify()
        limit = ((web.get_rss() >> 20) + HEADROOM_MIB[guest_name]) << 20
        web.virsh("memtune", "--live", "--hard-limit", f"{limit}B")
        assert web.get_memory_limit() == limit

        memory = web.create_snapshot("live", "--live", "--halite")
        assert "traced" in [tier["name"] for tier in first.run_halite_json("info", memory)["tiers"]]
        Memcheck(web).verify()
        for host in hosts:
            host.cgroup.set_partition_limit(limit)
        xml = write_without_memtune(web, web.virsh("snapshot-dumpxml", "live"))
        web.virsh("snapshot-create", xml, "--redefine")
        web.virsh("snapshot-revert", "live")
        verify_and_limit(web, limit)
        web.virsh("snapshot-delete", "live", "--metadata")

        xml = write_without_memtune(web, web.virsh("dumpxml", "--migratable"))
        web.restore(web.save(), "--xml", xml)
        assert first.run_halite_json("status", "web")["image"]["lazy"]
        verify_and_limit(web, limit)

        web.virsh("migrate-setmaxdowntime", MAX_DOWNTIME_MS)
        web.migrate_over_link(second, "--xml", xml)
        assert second.run_halite_json("status", "web")["mig"]["direction"] == "in"
        verify_and_limit(web, limit)
