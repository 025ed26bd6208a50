"""Snapshots of memory and disks, through the distribution's libvirt."""

import pytest

from harness import Memcheck
from harness.write_log import WriteLog


def test_write_log_detects_an_inconsistent_disk(running_domain):
    web = running_domain()
    write_log = WriteLog(web)
    image = web.save()
    web.restore(image)
    assert write_log.is_consistent()
    web.virsh("destroy")
    web.restore(image)
    assert not write_log.is_consistent()


@pytest.mark.parametrize("live", [pytest.param(False, marks=pytest.mark.core), True])
def test_external_snapshot_and_revert(host, running_domain, live):
    web = running_domain()
    write_log = WriteLog(web)
    memory = web.create_snapshot("one", *["--live"] * live)
    info = host.try_run("halite", "info", memory)
    if live:
        job = web.get_job_info()
        assert "stock QEMU's format" in info.stderr
        assert int(job["memory_iteration"]) > 1
    else:
        assert info.returncode == 0
    assert write_log.is_consistent()
    web.run("touch /run/later")

    web.virsh("snapshot-revert", "one")
    assert "later" not in web.run("ls /run")
    assert write_log.is_consistent()
    Memcheck(web).verify()
    assert live or host.run_halite_json("status", "web")["image"]["lazy"]


def test_internal_snapshot_between_halite_saves(host, running_domain):
    web = running_domain()
    web.restore(web.save())
    web.virsh("snapshot-create-as", "inner")
    web.run("touch /run/later")
    web.virsh("snapshot-revert", "inner")
    assert "later" not in web.run("ls /run")
    Memcheck(web).verify()
    assert host.run_halite_json("verify", web.save())["ok"]
