"""The codec "auto" and direct I/O give an exact image, for each kind of target."""

import fcntl
import os
import random
import re

import pytest

from harness import STOCK, dump_ram, save, wait_migration
from harness.checkpoint import wait_loaded
from harness.cli import get_image_info, run_halite
from harness.firmware import FIRMWARE_ONLY, create_loader
from harness.units import MIB, PAGE_SIZE

CONFIG = FIRMWARE_ONLY.replace(memory=144)


@pytest.fixture
def source(test_host):
    """A machine whose last pages follow the zstd prefix, with a low backlog at any write speed.

    The zero pages enlarge the output buffer to twice the image's size.
    """
    data = random.Random(1).randbytes(4 * MIB + 16 * PAGE_SIZE) + bytes(112 * MIB)
    data += b"".join(index.to_bytes(4) * (PAGE_SIZE // 4) for index in range(1024))
    args = create_loader(test_host.directory / "data", data)
    return test_host.start(CONFIG.replace(args=args), paused=True)


def get_batch_codecs(vm):
    return set(re.findall(r"halite_image_batch_encoded .* codec (\w+)", vm.read_stderr()))


def assert_restores(test_host, source, uri, **changes):
    vm = test_host.start(CONFIG.replace(**changes), incoming=uri, paused=True)
    (wait_migration if changes else wait_loaded)(vm)
    assert dump_ram(source).diff_pages(dump_ram(vm)) == []


def test_image_with_mixed_codecs_is_exact_for_each_reader(test_host, source):
    image, stream, repacked = (test_host.directory / name for name in ("image", "stream", "new"))
    source.qmp("trace-event-set-state", name="halite_image_batch_encoded", enable=True)
    save(source, f"exec:cat >{image}", "halite")
    assert get_batch_codecs(source) == {"default", "lz4"}
    assert get_image_info(image)["codec"] == "auto"

    run_halite("convert", image, stream, check=True)
    run_halite("repack", image, repacked, check=True)
    assert get_image_info(repacked)["codec"] == "zstd"
    for uri in f"file:{image}", f"exec:cat {image}", f"file:{repacked}":
        assert_restores(test_host, source, uri)
    assert_restores(test_host, source, f"file:{stream}", qemu=STOCK)


@pytest.mark.parametrize("offset", [0, 1001])
def test_only_the_ends_of_an_image_go_through_the_page_cache(test_host, source, offset):
    image = test_host.directory / "image"
    image.write_bytes(b"x" * offset)
    source.qmp("trace-event-set-state", name="halite_save_channel_buffered", enable=True)
    with image.open("r+b") as file:
        file.seek(offset)
        save(source, source.send_fd("image", file.fileno()), "halite")
        assert not fcntl.fcntl(file, fcntl.F_GETFL) & os.O_DIRECT
    assert source.read_stderr().count("halite_save_channel_buffered") <= 2
    assert image.read_bytes()[:offset] == b"x" * offset
    assert_restores(test_host, source, f"file:{image},offset={offset}")
