"""A restore accepts a whole libvirt save file in place of the image in it."""

import pytest

from harness import Config, MigrationError, dump_ram, wait_migration
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.save_file import RAW_HEADER


@pytest.fixture
def source(test_host):
    return test_host.start(Config(guest=None, memory=64))


@pytest.mark.parametrize(
    ("uri", "lazy_parameter", "expected_lazy"),
    [
        ("file:{}", True, True),
        ("file:{}", False, False),
        (f"file:{{}},offset={len(RAW_HEADER)}", True, True),
        ("exec:cat {}", True, False),
    ],
)
def test_image_is_restored(test_host, source, uri, lazy_parameter, expected_lazy):
    image = save_checkpoint(source)
    image.write_bytes(RAW_HEADER + image.read_bytes())
    vm = test_host.start_destination(source, args=["-trace", "halite_image_*"])
    vm.set_parameters(halite_lazy=lazy_parameter)
    vm.qmp("migrate-incoming", uri=uri.format(image))
    wait_migration(vm)
    assert wait_loaded(vm)["lazy"] == expected_lazy
    assert dump_ram(source).diff_pages(dump_ram(vm)) == []
    assert "halite_image_read_head" in vm.read_stderr()


def test_stock_stream_is_rejected(test_host, source):
    path = test_host.directory / "stock"
    path.write_bytes(RAW_HEADER + b"QEVM" + bytes(999))
    vm = test_host.start_destination(source)
    vm.qmp("migrate-incoming", uri=f"file:{path}")
    with pytest.raises((MigrationError, ConnectionError)):
        wait_migration(vm)
    assert vm.wait_exit() == 1
    assert "Not a migration stream" in vm.read_stderr()
