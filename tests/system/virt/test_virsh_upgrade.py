"""Saves, snapshots and running domains of the last release survive an upgrade of their host."""

import pytest

from harness import Memcheck
from harness.domain import build_metadata
from harness.write_log import WriteLog

# The release's QEMU 10.0 was for this libvirt.
pytestmark = [pytest.mark.long, pytest.mark.libvirt("11.3")]


def get_qemu_version(domain):
    return domain.virsh("qemu-monitor-command", "--hmp", "info version")


@pytest.fixture
def released_host(make_host):
    with make_host() as host:
        host.run("env", "PREFIX=/usr", "/run/checkout/build/released/scripts/install")
        yield host.start()


@pytest.fixture
def web(released_host, domain):
    """Booted by the release, whose virtqueue sizes differ from those of a template."""
    web = domain(on=released_host)
    web.define(build_metadata("<halite:save/><halite:mig/><halite:vic/>")).virsh("start")
    Memcheck(web).start(16, 1, 4)
    assert get_qemu_version(web).startswith("10.0.")
    return web


def assert_restored_lazily_by_this_build(domain):
    assert domain.host.run_halite_json("status", domain.name)["image"]["lazy"]
    assert not get_qemu_version(domain).startswith("10.0.")
    Memcheck(domain).verify()


@pytest.mark.parametrize("image_format", ["raw", "sparse"])
def test_save_file_restores(released_host, web, image_format):
    image = web.save("--image-format", image_format)
    released_host.install()
    assert released_host.run_halite_json("verify", image)["ok"]
    web.restore(image)
    assert_restored_lazily_by_this_build(web)


def test_managed_save_starts(released_host, web):
    web.virsh("managedsave")
    released_host.install()
    web.virsh("start")
    assert_restored_lazily_by_this_build(web)


def test_snapshot_reverts(released_host, web):
    write_log = WriteLog(web)
    web.create_snapshot("one")
    released_host.install()
    web.virsh("snapshot-revert", "one")
    assert_restored_lazily_by_this_build(web)
    assert write_log.is_consistent()


def test_domain_that_runs_during_the_upgrade_saves(released_host, web):
    released_host.install().restart()
    web.restore(web.save())
    assert_restored_lazily_by_this_build(web)


def test_domain_that_runs_during_the_upgrade_migrates(released_host, other_host, web):
    released_host.install().restart()
    web.migrate_over_link(other_host)
    assert other_host.run_halite_json("status", "web")["mig"]["wire-size"]
    Memcheck(web).verify()
