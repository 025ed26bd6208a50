"""halite info, verify, convert and repack on libvirt's save files."""

import struct

import pytest

from harness import Memcheck
from harness.domain import EMULATOR, build_metadata


@pytest.mark.parametrize("image_format", ["raw", "sparse", "zstd"])
def test_converted_save_restores_without_halite(host, plain_host, running_domain, image_format):
    web = running_domain()
    image = web.save("--image-format", image_format)
    assert EMULATOR in plain_host.try_run("virsh", "restore", image).stderr
    assert "(100%)" in host.try_run("halite", "convert", "--progress", image, image).stderr

    web.virsh("undefine")
    web.host = plain_host
    web.restore(image)
    Memcheck(web).verify()


@pytest.mark.parametrize("image_format", ["raw", "sparse"])
def test_repacked_save_restores(host, running_domain, image_format):
    web = running_domain()
    image = web.save("--image-format", image_format)
    host.run("halite", "repack", "--order", "physical", image, image)
    report = host.run_halite_json("verify", image)
    assert report["libvirt"]["format"] == image_format
    assert "resume" not in [tier["name"] for tier in report["tiers"]]
    web.restore(image)
    assert host.run_halite_json("status", "web")["image"]["lazy"]
    Memcheck(web).verify()


def test_converting_in_place_keeps_the_owner(host, running_domain):
    image = running_domain().save()
    host.run("chown", "nobody", image)
    host.run("halite", "convert", image, image)
    assert host.run("stat", "--format=%U %a", image) == "nobody 600\n"


def test_stock_sparse_save_keeps_its_holes(host, running_domain):
    web = running_domain(build_metadata("<halite:mig/>"))
    image = web.save("--image-format", "sparse")
    before = host.run("stat", "--format=%s %b", image).split()
    host.run("halite", "convert", image, image)
    after = host.run("stat", "--format=%s %b", image).split()
    assert after[0] == before[0] and int(after[1]) <= int(before[1]) * 1.05
    web.restore(image)
    assert EMULATOR not in web.virsh("dumpxml")
    Memcheck(web).verify()


def test_corruption_is_reported_and_leaves_no_output(host, running_domain):
    web = running_domain()
    image = web.save()
    assert "OK" in host.run("sh", "-c", 'cat "$0" | halite verify -', image)
    host.run("chmod", "666", image)
    file = web.local_directory / image.name
    original = file.read_bytes()

    def patch_bytes(offset, data):
        return original[:offset] + data + original[offset + len(data) :]

    for content, cause in [
        (patch_bytes(12, b"Part"), "did not finish"),
        (patch_bytes(16, struct.pack("<I", 3)), "unknown version 3"),
        (patch_bytes(20, b"\xff" * 4), "wrong sizes"),
        (patch_bytes(28, struct.pack("<I", 99)), "format 99"),
        (patch_bytes(32, b"\xff" * 4), "wrong sizes"),
        (patch_bytes(92, b"?"), "malformed XML"),
        (original[:1000], "ends in libvirt's header"),
        (original[:-1], "truncated"),
        (patch_bytes(len(original) // 2, b"damage"), "wrong checksum"),
    ]:
        file.write_bytes(content)
        for args in ["verify", image], ["convert", image, web.directory / "out"]:
            result = host.try_run("halite", *args)
            assert result.returncode == 3 and cause in result.stderr
        assert not list(web.local_directory.glob("out*"))
