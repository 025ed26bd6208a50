"""Fixtures for tests that go through libvirtd.  The hosts last until the version changes."""

import contextlib
import functools

import pytest

from harness import STOCK, Config, Memcheck, Template, TestHost
from harness.accel import NESTED
from harness.domain import Domain, build_metadata
from harness.libvirt import LIBVIRT_11_3, LIBVIRT_12_9, LibvirtHost
from harness.migration import MAX_DOWNTIME_MS
from harness.save_file import TemplateSaveFile

ALL_FEATURES = build_metadata("<halite:save/><halite:mig/><halite:vic/>")
LIBVIRTS = {libvirt.version: libvirt for libvirt in (LIBVIRT_12_9, LIBVIRT_11_3)}
DEFAULT_VERSION = LIBVIRT_12_9.version


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("libvirt"):
        versions = marker.args
    elif NESTED or metafunc.definition.get_closest_marker("nested"):
        versions = [DEFAULT_VERSION]
    else:
        versions = list(LIBVIRTS)
    if "libvirt" in metafunc.fixturenames:
        metafunc.parametrize("libvirt", versions, indirect=True, scope="session")


def pytest_itemcollected(item):
    item.add_marker("virsh")
    is_older = "libvirt" in item.fixturenames and item.callspec.params["libvirt"] != DEFAULT_VERSION
    if is_older and not item.get_closest_marker("core") and not item.get_closest_marker("libvirt"):
        item.add_marker("long")


@pytest.fixture(scope="session")
def libvirt(request):
    return LIBVIRTS[request.param]


@pytest.fixture(scope="session")
def session_test_host(tmp_path_factory):
    with TestHost(tmp_path_factory.getbasetemp()) as test_host:
        (test_host.directory / "images").mkdir()
        yield test_host


@pytest.fixture(scope="session")
def make_host(session_test_host, libvirt):
    """make_host(**options) returns a LibvirtHost whose daemon is not started yet."""
    directory = session_test_host.directory
    return functools.partial(LibvirtHost, directory, directory / "images", libvirt)


@pytest.fixture(scope="session")
def host(make_host):
    with make_host() as host:
        yield host.install().start()


@pytest.fixture(scope="session")
def other_host(make_host):
    with make_host() as host:
        yield host.install().start()


@pytest.fixture(scope="session")
def plain_host(make_host):
    """A libvirt host without Halite installed."""
    with make_host() as host:
        yield host.start()


@pytest.fixture(scope="session")
def template_save_file(session_test_host, template_cache, libvirt):
    config = Config(qemu=STOCK, machine=libvirt.machine)
    template = Template(config, template_cache, "memcheck start -m 16 -t 1 -r 4")
    return TemplateSaveFile(template, session_test_host.directory / "images")


@pytest.fixture
def domain(host, libvirt):
    """domain(name, on=host, **options) returns a Domain that is not defined yet."""
    with contextlib.ExitStack() as stack:

        def create(name="web", on=host, **options):
            config = Config(machine=libvirt.machine, **options)
            new_domain = stack.enter_context(Domain(on, config, name))
            stack.callback(lambda: print(new_domain.host.read_log(name)))
            return new_domain

        yield create


@pytest.fixture
def running_domain(domain, template_save_file):
    """running_domain(metadata=ALL_FEATURES) starts a domain whose guest runs memcheck."""

    def start(metadata=ALL_FEATURES, emulator=None, **domain_options):
        return domain(**domain_options).define(metadata, emulator).resume_from(template_save_file)

    return start


def get_taints(domain):
    """Under KVM, libvirt taints any restored domain that has the host's CPU."""
    lines = domain.virsh("dominfo").splitlines()
    return [line for line in lines if "tainted" in line and "CPU passthrough" not in line]


@pytest.fixture
def run_readme_workflow(domain):
    """Run the README's workflow from a cold boot, and return the domain, on the second host."""

    def run_workflow(first, second):
        web = domain(on=first, vmcoreinfo=False, disk_device="scsi-hd")
        web.has_nic = False
        web.define()
        first.run("halite", "enable", "web")
        web.virsh("start")
        Memcheck(web).start(16, 1, 4)
        assert get_taints(web) == []
        process = first.run("sh", "-c", "cat /proc/$(cat /run/libvirt/qemu/web.pid)/status")
        assert "Seccomp:\t2" in process and "CapEff:\t0000000000000000" in process
        assert "Uid:\t0" not in process

        first.run("sh", "-c", "cd /var/tmp; virsh save web web.img && virsh restore web.img")
        assert first.run_halite_json("info", "/var/tmp/web.img")["pages"]["free"]
        assert first.run_halite_json("status", "web")["image"]["lazy"]
        assert get_taints(web) == []
        Memcheck(web).verify()
        web.run("dd if=/dev/sda of=/dev/null count=200 iflag=direct")
        vic = first.run_halite_json("status", "web")["vic"]
        assert vic["completions"] >= 200 and 0 < vic["ratio"] <= 1

        web.virsh("migrate-setmaxdowntime", MAX_DOWNTIME_MS)
        web.migrate_over_link(second)
        mig = second.run_halite_json("status", "web")["mig"]
        assert 0 < mig["wire-size"] < 0.2 * mig["ram-size"] and mig["scope"] == "RAM only"
        assert mig["wire-size"] < mig["stock-size"] < 0.8 * mig["ram-size"]
        saved = 100 - 100 * mig["wire-size"] / mig["stock-size"]
        assert mig["percent-saved"] == pytest.approx(saved)
        Memcheck(web).verify()
        return web

    return run_workflow


class SlowDomainLoad:
    """A domain that was just restored from `image`, with its background loader throttled."""

    def __init__(self, domain, template_save_file, *options):
        self.domain = domain
        self.image = domain.directory / "image"
        preload = "/usr/lib/flaky-disk.so"  # where AppArmor allows it
        domain.host.run("cp", "/run/checkout/build/native/flaky-disk.so", preload)
        domain.extra_commandline = f"""<qemu:env name='LD_PRELOAD' value='{preload}'/>
            <qemu:env name='FLAKY_IMAGE' value='{self.image}'/>"""
        domain.define(ALL_FEATURES).resume_from(template_save_file).save(*options)
        self.get_flag_file("slow").touch()
        domain.restore(self.image)
        self.assert_needs_file()

    def get_flag_file(self, name):
        return self.domain.local_directory / f"image.{name}"

    def assert_needs_file(self):
        assert self.domain.host.run_halite_json("status", self.domain.name)["image"]["needs-file"]


@pytest.fixture
def start_slow_load(domain, template_save_file):
    return functools.partial(SlowDomainLoad, domain(), template_save_file)
