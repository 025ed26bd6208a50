"""The packages, installed by apt beside the distribution's libvirt and QEMU: make test-deb."""

import subprocess

import pytest

from harness import Memcheck
from harness.domain import EMULATOR
from harness.migration import MAX_DOWNTIME_MS
from harness.paths import SOURCE_ROOT
from harness.root import SUDO

# apt can install libvirt 11.3 on every supported Debian release.
pytestmark = [pytest.mark.libvirt("11.3"), pytest.mark.timeout(1500)]

RELEASED_COMMIT = "160f407"
RELEASED_VERSION = "0.1.0"
DRIVER = "/usr/lib/x86_64-linux-gnu/libvirt/connection-driver/libvirt_driver_qemu.so"
DIVERTED_FILES = ["/usr/bin/virsh", DRIVER]
LIBVIRT_PACKAGES = "/var/tmp/libvirt/*.deb"
PATCHED_MESSAGE = "the patched QEMU driver and virsh are in effect"
DISTRIBUTION_MESSAGE = "the distribution's QEMU driver and virsh are in effect"

# Installs libvirt as an operator would, but leaves it to the test to start the daemon.
# This machine's libvirt-dev is removed, since it would pin libvirt's version.
INSTALL_LIBVIRT = """
set -e
. /run/checkout/scripts/common.sh
printf '#!/bin/sh\\nexit 101\\n' | install /dev/stdin /usr/sbin/policy-rc.d
suite=$(get_libvirt_suite 11.3)
echo "deb $(debian_mirror) $suite main" >/etc/apt/sources.list.d/libvirt.list
apt-get -qq update
apt-get "$@" --target-release "$suite" install seabios qemu-system-x86 apparmor man-db \
    libvirt{0,-common,-clients,-daemon{,-common,-log,-driver-qemu}} libvirt-dev-
cp /run/checkout/build/deb/*.deb /var/tmp
install -Dm644 -t /var/tmp/libvirt /run/checkout/build/libvirt/11.3/debian/*.deb
cp -r /run/checkout/build/libvirt/11.3/patched /var/tmp/released
"""
# Copies the packages that match the pattern $1 to the new directory $2, with a higher version.
RAISE_VERSION = """
set -e
mkdir "$2"
for deb in $1; do
    version=$(dpkg-deb --field "$deb" Version)
    dpkg-deb --raw-extract "$deb" "$2/root"
    control=$(cat "$2/root/DEBIAN/control")
    echo "${control//"$version"/"$version+update1"}" >"$2/root/DEBIAN/control"
    dpkg-deb -Znone --build "$2/root" "$2"
    rm -r "$2/root"
done
"""
# Installs the package in a minimal Debian root, which then has only what Depends names, and runs
# each program there.  LD_BIND_NOW makes the loader resolve every symbol.
INSTALL_ON_PLAIN_DEBIAN = """
. scripts/common.sh
. /etc/os-release
suite=$(get_libvirt_suite 11.3) mirror=$(debian_mirror)
mmdebstrap --mode=root --variant=apt --format=null --dpkgopt=force-unsafe-io \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --customize-hook='cp build/deb/halite_*.deb "$1/halite.deb"' \
    --customize-hook='chroot "$1" apt-get -qqy install /halite.deb seabios/'"$suite" \
    --customize-hook='chroot "$1" env -i PATH=/usr/bin LD_BIND_NOW=1 sh -ec "$CHECK"' \
    "$VERSION_CODENAME" - "deb $mirror "{"$VERSION_CODENAME","$suite"}" main"
"""
RUN_PROGRAMS = f"""
halite --version
halite-hook web reconnect begin - </dev/null
echo 'info halite
quit' | {EMULATOR} -accel tcg -display none -S -monitor stdio
"""
APT_OPTIONS = ["-qqy", "--no-install-recommends", "-oDpkg::Options::=--force-confold"]
NONINTERACTIVE = ["env", "DEBIAN_FRONTEND=noninteractive"]
APT = [*NONINTERACTIVE, "apt-get", *APT_OPTIONS]


def install_files(host, pattern, *options):
    """Install the package files that match `pattern` with apt, and return its output."""
    return host.run("sh", "-c", f'"$@" install {pattern}', "-", *APT, *options, timeout=600)


def install_package(host, package):
    return install_files(host, f"/var/tmp/{package}_*.deb")


def install_update(host, pattern):
    """Upgrade to copies of the packages that match `pattern`, and return apt's output."""
    directory = host.run("mktemp", "--dry-run", "--tmpdir=/var/tmp").strip()
    host.run("bash", "-c", RAISE_VERSION, "-", pattern, directory)
    return install_files(host, f"{directory}/*.deb", "--no-remove")


def get_installed_version(host, package):
    return host.run("dpkg-query", "--show", "--showformat=${Version}", package)


def install_released_halite_libvirt(host):
    """Install a package with the released control files, which has the two files themselves."""
    for name in "control", "preinst", "postinst", "postrm":
        command = ["git", "show", f"{RELEASED_COMMIT}:packaging/halite-libvirt/{name}"]
        text = subprocess.check_output(command, cwd=SOURCE_ROOT, text=True)
        text = text.replace("@LIBVIRT@", get_installed_version(host, "libvirt-clients"))
        text = text.replace("@SHLIBS@, ", "")
        if name == "control":
            text += f"Version: {RELEASED_VERSION}\nArchitecture: amd64\nMaintainer: Halite\n"
        host.run("install", "-D", "/dev/stdin", f"/var/tmp/released/DEBIAN/{name}", stdin=text)
    host.run("dpkg-deb", "-Znone", "--build", "/var/tmp/released", "/var/tmp/released.deb")
    install_files(host, "/var/tmp/released.deb")


def assert_patches_in_effect(host, expected):
    """Restart libvirtd, and check virsh and the driver separately."""
    host.restart()
    assert ("--halite" in host.virsh("help", "save")) == expected
    pid = host.run("cat", "/run/libvirtd.pid")
    mappings = host.run("cat", f"/proc/{pid}/maps").splitlines()
    (driver,) = {line.split()[-1] for line in mappings if "libvirt_driver_qemu" in line}
    assert ("halite enable" in host.run("strings", driver)) == expected


def remove_halite_libvirt(host):
    host.run(*APT, "remove", "halite-libvirt")
    assert host.run("dpkg-divert", "--list", "halite-libvirt") == ""
    assert host.run("stat", "--format=%F", *DIVERTED_FILES) == "regular file\n" * 2
    problems = host.run("dpkg", "--verify", "libvirt-clients", "libvirt-daemon-driver-qemu")
    assert [file for file in DIVERTED_FILES if file in problems] == []
    assert host.run("find", "/usr/lib", "/var/lib", "-maxdepth", 1, "-name", "halite-libvirt") == ""
    assert_patches_in_effect(host, False)


def test_package_installs_and_runs_on_plain_debian():
    command = [*SUDO, "env", f"CHECK={RUN_PROGRAMS}", "bash", "-c", INSTALL_ON_PLAIN_DEBIAN]
    result = subprocess.run(command, cwd=SOURCE_ROOT, capture_output=True, text=True)
    # mmdebstrap sends its hooks' output to stderr.
    assert result.returncode == 0 and "status: none" in result.stderr, result.stderr


@pytest.fixture(scope="module")
def hosts(make_host):
    with make_host() as first, make_host() as second:
        for host in first, second:
            host.run(*NONINTERACTIVE, "bash", "-c", INSTALL_LIBVIRT, "-", *APT_OPTIONS, timeout=600)
            host.run("umount", "--recursive", "--lazy", "/run/checkout")
            host.run("mount", "-t", "tmpfs", "gone", SOURCE_ROOT)
            host.start()
            install_package(host, "halite")
        yield first, second


def test_guest_saves_and_migrates_after_an_upgrade(hosts, domain):
    first, second = hosts
    install_package(second, "halite")  # another test removes it
    web = domain(on=first).define()
    first.run("halite", "enable", "web")
    web.virsh("start")
    Memcheck(web).start(16, 1, 4)
    version = get_installed_version(first, "halite")
    first.run("dpkg", "--compare-versions", version, "gt", RELEASED_VERSION)

    def upgrade_under_guest():
        install_update(web.host, "/var/tmp/halite_*.deb")
        assert get_installed_version(web.host, "halite") == f"{version}+update1"
        command = "readlink /proc/$(cat /run/libvirt/qemu/web.pid)/exe"
        assert web.host.run("sh", "-c", command).endswith(" (deleted)\n")

    upgrade_under_guest()
    web.virsh("migrate-setmaxdowntime", MAX_DOWNTIME_MS)
    web.migrate_over_link(second)
    assert second.run_halite_json("status", "web")["mig"]["direction"] == "in"

    upgrade_under_guest()
    web.restore(web.save())
    assert second.run_halite_json("status", "web")["image"]["lazy"]
    Memcheck(web).verify()


def test_readme_workflow_and_package_removal(hosts, run_readme_workflow):
    first, second = hosts
    assert first.run_halite_json("doctor")["ok"]
    assert first.run("dpkg", "--verify", "qemu-system-x86", "libvirt-clients") == ""
    web = run_readme_workflow(first, second)

    web.virsh("managedsave")
    result = second.try_run(*APT, "remove", "halite")
    assert result.returncode and "web: managed save" in result.stdout + result.stderr
    second.run("halite", "disable", "--convert", "web")
    second.run(*APT, "purge", "halite")
    assert second.try_run("test", "-e", EMULATOR).returncode
    web.virsh("start")
    Memcheck(web).verify()


def test_apparmor_accepts_the_installed_rules(hosts):
    profile = "include <tunables/global>\nprofile p {\ninclude <abstractions/libvirt-qemu>\n}\n"
    assert EMULATOR in hosts[0].run("apparmor_parser", "--preprocess", stdin=profile)
    hosts[0].run("apparmor_parser", "--skip-kernel-load", "--skip-cache", stdin=profile)


def test_patched_libvirt_follows_libvirt_updates(hosts, domain):
    host = hosts[0]
    web = domain(on=host).define()
    host.run("halite", "enable", "--vic", "web")
    web.virsh("start")
    Memcheck(web).start(16, 1, 4)
    assert PATCHED_MESSAGE in install_package(host, "halite-libvirt")
    assert_patches_in_effect(host, True)

    assert DISTRIBUTION_MESSAGE in install_update(host, LIBVIRT_PACKAGES)
    assert get_installed_version(host, "libvirt-daemon-driver-qemu").endswith("+update1")
    assert_patches_in_effect(host, False)
    Memcheck(web).verify()

    assert PATCHED_MESSAGE in install_files(host, LIBVIRT_PACKAGES, "--allow-downgrades")
    assert_patches_in_effect(host, True)
    image = web.save("--halite")

    remove_halite_libvirt(host)
    web.restore(image)
    assert host.run_halite_json("status", "web")["image"]["lazy"]
    Memcheck(web).verify()


def test_patched_libvirt_upgrades_from_the_released_package(hosts):
    host = hosts[0]
    install_released_halite_libvirt(host)
    assert_patches_in_effect(host, True)
    assert PATCHED_MESSAGE in install_package(host, "halite-libvirt")
    assert host.run("dpkg", "--verify", "halite-libvirt") == ""
    assert_patches_in_effect(host, True)

    # The removal must restore the updated files, not those that were diverted first.
    assert DISTRIBUTION_MESSAGE in install_update(host, LIBVIRT_PACKAGES)
    remove_halite_libvirt(host)
    install_files(host, LIBVIRT_PACKAGES, "--allow-downgrades")


@pytest.mark.libvirt("12.9")
def test_patched_libvirt_has_a_build_for_12_9(make_host, domain):
    """The host's layers provide the dependencies, which apt cannot install on Debian 12."""
    script = """
        cd /run/checkout/build
        "$@" --unpack libvirt/12.9/debian/libvirt-{clients,daemon-driver-qemu}_*.deb &&
        "$@" --install deb/halite-libvirt_*.deb
    """
    with make_host() as host:
        output = host.run("bash", "-c", script, "-", *NONINTERACTIVE, "dpkg", "--force-depends")
        assert f"{PATCHED_MESSAGE}, for libvirt 12.9." in output
        with domain(on=host.install().start(), memory=64).define("", EMULATOR) as web:
            web.virsh("start", "--paused")
            assert host.run_halite_json("verify", web.save("--halite"))["ok"]
