"""Saves, restores and dumps through the distribution's libvirt."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Memcheck, wait_for
from harness.domain import EMULATOR, Domain, build_metadata


def is_stock_format(host, file):
    return "stock QEMU's format" in host.try_run("halite", "info", file).stderr


@pytest.mark.parametrize(
    ("save", "restore"),
    [
        pytest.param("", "", marks=pytest.mark.core),
        pytest.param("--bypass-cache", "--bypass-cache", marks=pytest.mark.core),
        pytest.param("--image-format sparse", "", marks=pytest.mark.core),
        ("--image-format sparse --parallel-channels 4 --bypass-cache", "--bypass-cache"),
    ],
)
def test_save_and_restore(host, running_domain, save, restore):
    web = running_domain()
    image = web.save(*save.split())
    report = host.run_halite_json("verify", image)
    assert report["ok"] and report["libvirt"]["domain"] == "web" and report["pages"]["free"]

    web.restore(image, *restore.split())
    assert host.run_halite_json("status", "web")["image"]["lazy"]
    Memcheck(web).verify()


def test_concurrent_restores_each_get_their_own_file(host, running_domain):
    domains = [running_domain(name=name) for name in ("web", "db")]
    for domain in domains:
        domain.run(f"echo {domain.name} >/run/name")
    images = [domain.save() for domain in domains]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Domain.restore, domains, images))
    for domain in domains:
        assert host.run_halite_json("status", domain.name)["image"]["lazy"]
        assert domain.run("cat /run/name").strip() == domain.name
        Memcheck(domain).verify()
    wait_for(lambda: host.try_run("pgrep", "-x", "halite").returncode, "the brokers to exit")


@pytest.mark.core
def test_managed_save_is_unlinked_and_still_loads(host, running_domain):
    web = running_domain()
    image = "/var/lib/libvirt/qemu/save/web.save"
    web.virsh("managedsave")
    assert host.run_halite_json("verify", image)["ok"]
    web.virsh("start")
    assert host.try_run("test", "-e", image).returncode
    assert host.run_halite_json("status", "web")["image"]["lazy"]
    Memcheck(web).verify()


def test_paused_guest_is_saved_and_stays_paused(host, running_domain):
    web = running_domain()
    image = web.directory / "image"
    host.virsh(f"suspend web; save web {image}")
    assert not host.run_halite_json("info", image)["libvirt"]["running"]
    web.restore(image)
    assert web.virsh("domstate") == "paused"
    web.virsh("resume")
    Memcheck(web).verify()


def test_tuning_reaches_qemu(host, running_domain):
    web = running_domain(build_metadata("<halite:save codec='lz4' level='2' lazy='off'/>"))
    image = web.save()
    assert host.run_halite_json("info", image)["codec"] == "lz4"
    web.restore(image)
    assert "halite-lazy" in host.run_halite_json("status", "web")["image"]["because"]


@pytest.mark.parametrize(
    "metadata", ["", build_metadata("<halite:save enabled='no'/><halite:mig/>")]
)
def test_without_the_flag_saves_are_stock(host, running_domain, metadata):
    assert is_stock_format(host, running_domain(metadata, EMULATOR).save())


@pytest.mark.parametrize("image_format", ["raw", "sparse"])
def test_save_that_halite_cannot_start_is_in_stock_format(host, running_domain, image_format):
    web = running_domain()
    for parameter in "halite-codec zlib", "halite-level 10":
        web.virsh("qemu-monitor-command", "--hmp", f"migrate_set_parameter {parameter}")
    image = web.save("--image-format", image_format)
    assert is_stock_format(host, image) and "zlib has levels 1 to 9" in host.read_log("web")
    web.restore(image)
    Memcheck(web).verify()


def test_compressed_format_is_saved_as_stock(host, running_domain):
    web = running_domain()
    image = web.save("--image-format", "zstd")
    assert is_stock_format(host, image)
    web.restore(image)
    Memcheck(web).verify()


def test_dumps_keep_their_formats(host, libvirt, running_domain):
    web = running_domain()
    dump = web.directory / "dump"

    def dump_and_read_magic(*options):
        web.virsh("dump", dump, *options)
        return host.run("head", "-c4", dump)

    assert dump_and_read_magic() == "QEVM"
    if libvirt.version == "11.3":  # 12.9 rejects --live
        assert dump_and_read_magic("--live") == "QEVM"
    assert dump_and_read_magic("--memory-only") == "\x7fELF"
    assert "VMCOREINFO" in host.run("readelf", "--notes", dump)
    web.virsh("suspend")
    assert dump_and_read_magic() == "QEVM"
    web.virsh("resume")
    Memcheck(web).verify()


def test_guest_can_migrate_after_a_failed_save(host, other_host, running_domain):
    web = running_domain()
    with web.mount_small_volume() as mount_point:
        result = host.try_run(
            "virsh", "save", "web", mount_point / "image", "--image-format", "sparse"
        )
    assert "cannot write the image: No space left" in result.stderr
    assert web.virsh("domstate") == "running"
    web.migrate(other_host)
    Memcheck(web).verify()


@pytest.mark.parametrize("options", [[], ["--image-format", "sparse"]], ids=["raw", "sparse"])
def test_writers_wait_until_the_image_is_read(host, start_slow_load, options):
    load = start_slow_load(*options)
    # truncate opens with O_NONBLOCK, and so fails with EAGAIN.
    assert "temporarily unavailable" in host.try_run("truncate", "--size=0", load.image).stderr
    load.assert_needs_file()

    load.get_flag_file("slow").unlink()
    load.domain.wait_loaded()
    host.run("truncate", "--size=0", load.image)
    Memcheck(load.domain).verify()


@pytest.mark.parametrize("command", ["save", "dump"])
def test_overwriting_the_image_waits_for_the_load(host, start_slow_load, command):
    load = start_slow_load()
    web = load.domain
    with subprocess.Popen(host.build_command("virsh", command, "web", load.image)) as virsh:
        with pytest.raises(subprocess.TimeoutExpired):
            virsh.wait(1)
        load.get_flag_file("slow").unlink()
    assert virsh.returncode == 0
    if command == "save":
        web.restore(load.image)
    Memcheck(web).verify()


def test_save_waits_even_without_a_lease(host, start_slow_load):
    """As on NFS, or once the kernel has broken the lease."""
    load = start_slow_load()
    other_path = load.domain.directory / "elsewhere"
    with subprocess.Popen(host.build_command("virsh", "save", "web", other_path)) as virsh:
        load.domain.run("sleep 1")
        assert host.try_run("test", "-e", other_path).returncode, "opened too early"
        load.get_flag_file("slow").unlink()
    assert virsh.returncode == 0


@pytest.mark.parametrize("image_format", ["raw", "sparse"])
def test_without_a_lease_the_image_is_read_before_the_guest_runs(
    host, start_slow_load, image_format
):
    load = start_slow_load("--image-format", image_format)
    web = load.domain
    load.get_flag_file("slow").unlink()
    web.save("--image-format", image_format)
    load.get_flag_file("slow").touch()
    host.run("chmod", "666", load.image)
    # The kernel grants no lease on a file that is open for writing.
    with (web.local_directory / load.image.name).open("r+b") as writer:
        with subprocess.Popen(host.build_command("virsh", "restore", load.image)) as virsh:
            wait_for(lambda: virsh.poll() is not None or "no lease" in host.read_log("web"), "cont")
            assert virsh.poll() is None
            load.get_flag_file("slow").unlink()
        assert virsh.returncode == 0
        writer.truncate(0)
    web.wait_loaded()
    Memcheck(web).verify()


def test_destroy_ends_a_waiting_save(host, start_slow_load):
    load = start_slow_load()
    with subprocess.Popen(host.build_command("virsh", "save", "web", load.image)) as virsh:
        load.domain.run("sleep 1")
        load.domain.virsh("destroy", "--graceful")
    assert virsh.returncode and host.run_halite_json("verify", load.image)["ok"]


def test_access_is_revoked_during_the_load(start_slow_load):
    load = start_slow_load()
    load.get_flag_file("denied").touch()
    load.assert_needs_file()
    Memcheck(load.domain).verify()
    load.get_flag_file("slow").unlink()
    load.domain.wait_loaded()


def test_daemon_restart_during_the_load(host, start_slow_load):
    load = start_slow_load()
    host.restart()
    load.assert_needs_file()
    load.get_flag_file("slow").unlink()
    Memcheck(load.domain).verify()
    assert host.run_halite_json("verify", load.domain.save())["ok"]
