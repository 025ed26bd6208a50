"""The flags that our libvirt patches add, on domains whose settings enable no feature."""

import pytest

from harness import CommandError, Memcheck
from harness.domain import STOCK_EMULATOR, build_metadata
from harness.write_log import WriteLog


@pytest.fixture(scope="module")
def patched_host(make_host):
    with make_host(patched=True) as host:
        yield host.install().start()


@pytest.fixture
def web(patched_host, running_domain):
    return running_domain(build_metadata(""), on=patched_host)


def get_tier_names(host, image):
    return [tier["name"] for tier in host.run_halite_json("verify", image)["tiers"]]


def test_save_traces_and_restores_with_any_libvirt(host, patched_host, web):
    image = web.save("--halite")
    assert "traced" in get_tier_names(patched_host, image)
    web.restore(image, "--halite")
    assert patched_host.run_halite_json("status", "web")["image"]["lazy"]
    assert web.virsh("domstate") == "running"

    assert "traced" in get_tier_names(
        patched_host, web.save("--image-format", "halite", "--bypass-cache")
    )
    web.virsh("undefine")
    web.host = host
    web.restore(image)
    assert host.run_halite_json("status", "web")["image"]["lazy"]
    Memcheck(web).verify()


def test_managed_save(patched_host, web):
    web.virsh("managedsave", "--halite")
    assert "traced" in get_tier_names(patched_host, "/var/lib/libvirt/qemu/save/web.save")
    web.virsh("start")
    Memcheck(web).verify()
    assert "stock QEMU's" in patched_host.try_run("halite", "info", web.save()).stderr


def test_hook_still_makes_halite_the_default(patched_host, running_domain):
    assert patched_host.run_halite_json("verify", running_domain(on=patched_host).save())["ok"]


@pytest.mark.kvm
def test_live_snapshot_and_revert(patched_host, web):
    write_log = WriteLog(web)
    memory = web.create_snapshot("one", "--live", "--halite")
    assert "traced" in get_tier_names(patched_host, memory)
    assert web.virsh("domstate", "--reason") == "running (restored)"
    assert web.virsh("domblklist").endswith("disk.one")
    assert write_log.is_consistent()
    web.run("touch /run/later")
    web.virsh("suspend")
    assert web.virsh("domstate") == "paused"
    web.virsh("resume")

    web.virsh("snapshot-revert", "one")
    assert patched_host.run_halite_json("status", "web")["image"]["lazy"]
    assert "later" not in web.run("ls /run")
    assert write_log.is_consistent()
    Memcheck(web).verify()


def test_paused_snapshot_and_revert(patched_host, web):
    write_log = WriteLog(web)
    assert "traced" not in get_tier_names(patched_host, web.create_snapshot("one", "--halite"))
    assert write_log.is_consistent()
    web.virsh("snapshot-revert", "one")
    assert write_log.is_consistent()


@pytest.mark.parametrize(
    "command", [["save", "web"], ["snapshot-create-as", "web", "--live", "--memspec"]]
)
def test_full_disk_leaves_the_guest_running(patched_host, web, command):
    with web.mount_small_volume() as mount_point:
        assert patched_host.try_run("virsh", *command, mount_point / "image", "--halite").returncode
    assert web.virsh("domstate") == "running"
    Memcheck(web).verify()
    web.restore(web.save())
    Memcheck(web).verify()


def test_flag_needs_our_qemu(patched_host, running_domain):
    web = running_domain("", STOCK_EMULATOR, on=patched_host)
    result = patched_host.try_run("virsh", "save", "web", web.directory / "image", "--halite")
    assert "halite enable" in result.stderr
    assert web.virsh("domstate") == "running"
    web.restore(web.save())


def test_mig_as_a_compression_method(make_host, patched_host, web):
    method = ["--compressed", "--comp-methods", "mig"]
    with make_host(patched=True) as other:
        other.install().start()
        with pytest.raises(CommandError, match="'mig' is not compatible with 'postcopy-ram'"):
            web.migrate(other, *method, "--postcopy")
        web.migrate(other, *method)
        assert other.run_halite_json("status", "web")["mig"]["direction"] == "in"
        web.migrate(patched_host, *method, "--parallel", "--parallel-connections", 2)
    assert patched_host.run_halite_json("status", "web")["mig"]["direction"] == "in"
    Memcheck(web).verify()
