"""Images of each released format open in every later version.  Never regenerate them."""

import pytest

from harness import STOCK, Config, dump_ram, wait_migration
from harness.checkpoint import wait_loaded
from harness.cli import run_halite
from harness.paths import RELEASED_IMAGES
from harness.units import PAGE_SIZE

START_ADDRESS = 1 << 20
PAGE_COUNT = 600


def get_expected_page(index):
    """Return page `index` after START_ADDRESS in the images.  Some are zero or duplicates."""
    text = f"page {index if index % 9 else 0} of a guest that was saved once. ".encode()
    return bytes(PAGE_SIZE) if index % 7 == 1 else (text * PAGE_SIZE)[:PAGE_SIZE]


def create_config(directory):
    bios = directory / "bios"
    bios.write_bytes(b"\xf4" * 65536)
    args = ["-bios", str(bios), "-global", "apic-common.vapic=off"]
    return Config(
        guest=None, memory=8, vcpus=1, cpu="qemu64", machine="pc-i440fx-10.0", balloon=None
    ).replace(args=args)


def assert_content(vm):
    ram = dump_ram(vm)
    assert [
        index
        for index in range(PAGE_COUNT)
        if ram.read_page(START_ADDRESS + index * PAGE_SIZE) != get_expected_page(index)
    ] == []


@pytest.mark.parametrize("name", ["v1-zstd", "v1-lz4", "v1-zlib", "v2-auto"])
def test_released_image_restores_and_converts(test_host, name):
    image, config = RELEASED_IMAGES / f"{name}.img", create_config(test_host.directory)
    vm = test_host.start(config, incoming=f"file:{image}", paused=True)
    assert wait_loaded(vm)["lazy"]
    assert_content(vm)

    run_halite("convert", image, test_host.directory / "stream", check=True)
    vm = test_host.start(
        config.replace(qemu=STOCK), incoming=f"file:{test_host.directory}/stream", paused=True
    )
    wait_migration(vm)
    assert_content(vm)
