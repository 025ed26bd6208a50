"""With all features disabled, guests move between the patched and the stock QEMU."""

import pytest

from harness import PATCHED, STOCK, Memcheck, dump_ram, migrate, save, wait_migration

both_directions = pytest.mark.parametrize(
    ("source_qemu", "destination_qemu"),
    [(STOCK, PATCHED), (PATCHED, STOCK)],
    ids=["from-stock", "to-stock"],
)


@both_directions
def test_save_and_restore(test_host, guest, source_qemu, destination_qemu):
    source = guest(qemu=source_qemu)
    page = source.http_get()
    Memcheck(source).start()
    source.qmp("stop")
    save(source, test_host.directory / "state")

    restored = test_host.restore(source, test_host.directory / "state", qemu=destination_qemu)
    wait_migration(restored)
    assert dump_ram(restored).diff_pages(dump_ram(source)) == []
    restored.qmp("cont")
    assert restored.http_get() == page
    Memcheck(restored).verify()


@both_directions
def test_live_migration(test_host, guest, source_qemu, destination_qemu):
    source = guest(qemu=source_qemu)
    Memcheck(source).start(alloc=8, files=4)
    destination = test_host.start_destination(source, qemu=destination_qemu)
    migrate(source, destination)
    assert b"Hello" in destination.http_get()
    Memcheck(destination).verify()
