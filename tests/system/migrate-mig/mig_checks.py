"""Helpers and assertions for the MiG tests."""

import os
import secrets
import subprocess

from mig_free_pages import PageAllocator

from harness import Memcheck, dump_ram, wait_for
from harness.firmware import create_loader
from harness.migration_run import MigrationRun, get_mig_page_counts, start_mig_destination
from harness.paths import SOURCE_ROOT
from harness.units import MIB


def finish_and_compare_ram(migration, balloon_hints=False):
    """Wait for `migration`, assert that only free pages differ, and return its statistics."""
    info = migration.finish()
    source_ram = dump_ram(migration.source)
    differences = source_ram.diff_pages(dump_ram(migration.destination))
    assert len(differences) <= get_mig_page_counts(info)["free"]
    if differences:
        allocator = PageAllocator(source_ram)
        lost_pages = [
            hex(address)
            for address in differences
            if not allocator.is_free(address)
            and not (balloon_hints and allocator.is_in_hint_block(address))
        ]
        assert lost_pages == []
    return info


def build_preload(name, directory, **environment):
    """Compile tests/unit/migrate-mig/preload-NAME.c, and return a Config.prefix that loads it."""
    library = directory / f"preload-{name}.so"
    source = SOURCE_ROOT / f"tests/unit/migrate-mig/preload-{name}.c"
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "glib-2.0", "gnutls"])
    compiler = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"]
    subprocess.run([*compiler, "-o", library, source, *flags.split()], check=True)
    return ["env", f"LD_PRELOAD={library}", *(f"{k}={v}" for k, v in environment.items())]


def create_random_data_loader(test_host):
    """Return QEMU options that load 8 MiB of incompressible data into RAM."""
    return create_loader(test_host.directory / "ram-content", os.urandom(8 * MIB))


def enable_tls(test_host, source, destination):
    key = test_host.directory / "keys.psk"
    key.write_text(f"qemu:{secrets.token_hex(32)}\n")
    for vm, endpoint in (source, "client"), (destination, "server"):
        # GnuTLS would pick ChaCha20 for a PSK, and updates keys only for AES.
        options = {"dir": str(key.parent), "priority": "NORMAL:-CHACHA20-POLY1305"}
        vm.qmp("object-add", options, qom_type="tls-creds-psk", id="tls", endpoint=endpoint)
        vm.set_parameters(tls_creds="tls")


def migrate_and_compare_ram(test_host, source, *capabilities, **changes):
    """Migrate with MiG on an unshaped link.  Return the MigrationRun and query-migrate's reply."""
    enable_reference_search(source)
    migration = MigrationRun(
        test_host, source, start_mig_destination(test_host, source, *capabilities, **changes)
    ).start()
    return migration, finish_and_compare_ram(migration)


def enable_reference_search(source):
    """At a fixed level MiG waits for its search, which it may skip on a fast link otherwise."""
    source.set_parameters(mig_level=1)


def assert_source_runs(source):
    wait_for(lambda: source.get_status() == "running", "the source to run")
    source.run("echo written >/var/tmp/after && sync")
    Memcheck(source).verify()


def assert_retry_succeeds(test_host, source):
    assert_source_runs(source)
    wait_for(
        lambda: not [n for n in source.process.get_thread_names() if "mig/" in n], "threads to end"
    )
    migration, _ = migrate_and_compare_ram(test_host, source)
    Memcheck(migration.destination.resume()).verify()


def wait_sent(migration, size):
    wait_for(lambda: migration.relay.forward.bytes > size, f"{size} bytes")


def wait_failure_message(destination):
    """Assert that `destination` exits with status 1, and return its stderr."""
    assert destination.wait_exit() == 1
    return destination.read_stderr()
