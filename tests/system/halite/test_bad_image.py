"""QEMU and the halite command report the cause when an image is invalid."""

import ctypes
import json
import os
import struct

import pytest

from harness import MigrationError, wait_migration
from harness.checkpoint import save_checkpoint
from harness.cli import run_halite
from harness.firmware import FIRMWARE_ONLY


def patch_header_field(image, offset, value):
    """Set the 32-bit header field at `offset` to `value`, and recompute the checksum."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    header = image[:offset] + struct.pack("<I", value) + image[offset + 4 : 40]
    return header + struct.pack("<Q", xxh3(header, ctypes.c_size_t(40))) + image[48:]


def flip_bit_in_copy(image, offset):
    return image[:offset] + bytes([image[offset] ^ 1]) + image[offset + 1 :]


def get_tail_offset(image):
    return struct.unpack("<Q", image[-8:])[0]


CORRUPTIONS = {
    "cut in the header": (lambda image: image[:20], "truncated"),
    "cut in the blocks": (lambda image: image[: get_tail_offset(image) // 2], "truncated"),
    "cut by one byte": (lambda image: image[:-1], "truncated"),
    "header": (lambda image: flip_bit_in_copy(image, 33), "checksum in the header"),
    "layout": (lambda image: flip_bit_in_copy(image, 70), "checksum in the record at byte 48"),
    "device state": (
        lambda image: flip_bit_in_copy(image, get_tail_offset(image) + 100),
        "checksum",
    ),
    "index": (lambda image: flip_bit_in_copy(image, len(image) - 30), "checksum"),
    "newer version": (lambda image: patch_header_field(image, 8, 3), "format version 3"),
    "newer feature": (lambda image: patch_header_field(image, 16, 4), "unknown features 0x4"),
    "foreign": (lambda image: b"\x89PNG\r\n\x1a\n" + bytes(99), "not a Halite image"),
}


@pytest.fixture
def source(test_host):
    return test_host.start(FIRMWARE_ONLY)


def get_restore_error(test_host, source, image, **changes):
    vm = test_host.start_destination(source, **changes)
    vm.qmp("migrate-incoming", uri=f"file:{image}", exit_on_error=False)
    with pytest.raises(MigrationError) as failure:
        wait_migration(vm)
    assert vm.qmp("query-halite")["status"] == "failed"
    assert vm.get_status() == "inmigrate"
    return f"{failure.value}\n{vm.read_stderr()}"


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_corruption_error_names_the_cause(test_host, source, kind):
    corrupt, cause = CORRUPTIONS[kind]
    image = save_checkpoint(source)
    image.write_bytes(corrupt(image.read_bytes()))
    assert cause in get_restore_error(test_host, source, image)

    verify = run_halite("verify", "--json", image)
    assert verify.returncode == 3 and cause in verify.stderr
    assert cause in json.loads(verify.stdout)["error"]

    output = test_host.directory / "out" / "stream"
    output.parent.mkdir()
    output.write_text("original")
    assert run_halite("convert", "--force", image, output).returncode == 3
    assert os.listdir(output.parent) == ["stream"] and output.read_text() == "original"


def test_qemu_exits_with_the_cause_by_default(test_host, source):
    image = save_checkpoint(source)
    os.truncate(image, 5000)
    vm = test_host.restore(source, image)
    assert vm.wait_exit() == 1
    assert "the image is truncated: it ends at byte 5000" in vm.read_stderr()


def test_unknown_compatible_feature_is_ignored(test_host, source):
    image = save_checkpoint(source)
    image.write_bytes(patch_header_field(image.read_bytes(), 24, 1))
    wait_migration(test_host.restore(source, image))


def test_mismatched_machine_is_rejected(test_host, source):
    image = save_checkpoint(source)
    error = get_restore_error(test_host, source, image, memory=128)
    assert "'pc.ram' has 67108864 bytes in the image and 134217728 here" in error
    assert "Machine type received is 'pc-q35" in get_restore_error(
        test_host, source, image, machine="pc"
    )

    dimm = ["-object", "memory-backend-ram,id=more,size=128M", "-device", "pc-dimm,memdev=more"]
    error = get_restore_error(
        test_host, source, image, memory_options="slots=1,maxmem=1G", args=dimm
    )
    assert "lacks this machine's RAM block 'more'" in error
