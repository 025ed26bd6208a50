"""halite doctor detects each misconfiguration of a host."""

import json

import pytest

from harness.domain import EMULATOR, build_metadata

SEABIOS = "/usr/share/seabios/bios-256k.bin"


@pytest.fixture
def new_host(make_host):
    with make_host() as host:
        yield host.start()


def test_doctor_finds_each_fault(new_host, domain):
    def get_failed_checks():
        result = new_host.try_run("/run/checkout/build/bin/halite", "doctor", "--json")
        failures = [f for f in json.loads(result.stdout)["findings"] if not f["ok"]]
        assert result.returncode == bool(failures) and all(f["mend"] for f in failures)
        return {f["check"] for f in failures} - {
            "emulator"
        }  # QEMU's user may have no access to the checkout

    assert get_failed_checks() == {"hook"}
    web = domain(on=new_host)
    new_host.run("cp", "/run/checkout/build/bin/qemu-system-x86_64", EMULATOR)
    web.define(build_metadata("<halite:save/>")).virsh("start", "--paused")
    assert get_failed_checks() == {"hook", "domains"}

    # libvirtd was started before the hook was installed.
    new_host.install()
    web.virsh("destroy")
    web.virsh("start", "--paused")
    assert new_host.run_halite_json("doctor")["ok"]

    conf = new_host.run("cat", "/etc/libvirt/qemu.conf")
    is_unprivileged_allowed = new_host.run("cat", "/proc/sys/vm/unprivileged_userfaultfd") == "1\n"
    for lines, faulty in [
        ("namespaces = [ ]", True),
        ('cgroup_device_acl = [\n "/dev/null",\n# "/dev/userfaultfd"\n]', True),
        ('cgroup_device_acl = [\n "/dev/null", "/dev/userfaultfd"\n]', False),
    ]:
        new_host.run("tee", "/etc/libvirt/qemu.conf", stdin=conf + lines)
        assert get_failed_checks() == (
            {"userfaultfd"} if faulty and not is_unprivileged_allowed else set()
        )

    new_host.run("sed", "-i", "s/-debian-1.1[0-9].[0-9]/-debian-1.16.2/", SEABIOS)
    assert get_failed_checks() == {"firmware"}

    new_host.run("rm", EMULATOR)
    assert "FAULT emulator" in new_host.try_run("halite", "doctor").stdout
