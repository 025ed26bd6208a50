"""halite enable, disable and list, and the validation of a domain's settings."""

import re

import pytest

from harness import Memcheck
from harness.domain import EMULATOR, STOCK_EMULATOR, build_metadata

FOREIGN_METADATA = "<app:note xmlns:app='http://example.org/app'>kept</app:note>"
SHEEPDOG = (
    """<disk type='network'><source protocol='sheepdog' name='a'/><target dev='vdb'/></disk>"""
)


def get_dependency_kinds(report):
    return [need["kind"] for need in report["needs"]]


@pytest.mark.kvm
def test_readme_workflow(host, other_host, run_readme_workflow):
    run_readme_workflow(host, other_host)


@pytest.mark.core
def test_disable_undoes_enable(host, domain):
    web = domain(vmcoreinfo=False).define(FOREIGN_METADATA, STOCK_EMULATOR)
    before = web.virsh("dumpxml")
    output = host.run("halite", "enable", "web")
    for expected in "save: on", "mig: on", "vic: on", EMULATOR, "vmcoreinfo", "next start", "scsi":
        assert expected in output
    assert host.run_halite_json("status", web.uuid)["enabled"] == "save mig vic"
    assert host.run_halite_json("enable", "web")["changes"] == []

    assert host.run_halite_json("disable", "web", "--mig")["changes"] == ["mig: off"]
    assert get_dependency_kinds(host.run_halite_json("list")) == ["definition"]
    assert get_dependency_kinds(host.run_halite_json("disable", "web")) == []
    assert web.virsh("dumpxml") == before
    assert host.run_halite_json("disable", "web")["changes"] == []


def test_enable_keeps_tuning_and_adds_only_what_is_needed(host, domain):
    web = domain(vmcoreinfo=False).define(build_metadata("<vic enabled='no' epoch-ms='50'/>"))
    assert host.run_halite_json("enable", "--vic", "web")["changes"] == ["vic: on"]
    assert 'epoch-ms="50"' in web.virsh("dumpxml")


def test_disabled_feature_is_not_a_dependency(host, domain):
    domain().define(build_metadata("<save/><vic enabled='no'/>"))
    assert get_dependency_kinds(host.run_halite_json("disable", "--save", "web")) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("machine='[^']*'", "machine='pc-q35-99.0'"), "pc-q35-99.0"),
        (("<serial type='null'/>", "<graphics type='sdl'/>"), "sdl"),
        (("<serial type='null'/>", "<audio id='1' type='coreaudio'/>"), "coreaudio"),
        (("<serial type='null'/>", SHEEPDOG), "sheepdog"),
    ],
)
def test_enable_refuses_a_domain_that_our_qemu_cannot_run(host, domain, change, cause):
    web = domain()
    # Write the XML directly, as if it had been defined for a QEMU that supports it.
    xml_path = "/etc/libvirt/qemu/web.xml"
    host.run("install", "-Dm600", "/dev/stdin", xml_path, stdin=re.sub(*change, web.build_xml()))
    host.restart()
    before = web.virsh("dumpxml")
    result = host.try_run("halite", "enable", "web")
    assert result.returncode == 1 and "cannot run" in result.stderr and cause in result.stderr
    assert web.virsh("dumpxml") == before


@pytest.mark.parametrize(
    ("metadata", "expected_error"),
    [
        (build_metadata("<halite:save codek='lz4'/>"), "codek"),
        (build_metadata("<halite:save retry-time='99999999999'/>"), "retry-time"),
        (build_metadata("<halite:mig level='8'/>"), "<mig>: level='8'"),
        (build_metadata("<halite:vic epoch-ms='0'/>"), "epoch-ms"),
    ],
)
def test_invalid_setting_fails_the_start_and_is_reported(host, domain, metadata, expected_error):
    web = domain().define(metadata)
    result = host.try_run("virsh", "start", "web")
    assert result.returncode and expected_error in result.stderr
    host.run_halite_json("disable", "web")
    web.virsh("start", "--paused")


def test_qemu_accepts_every_documented_setting(host, domain):
    all_settings = """
        <halite:save codec='lz4' level='2' lazy='on' retry-time='9' record-time='9' trace-time='9'
            buffer-size='64M'/>
        <halite:mig level='2' history-size='64M' references='/var/tmp'/>
        <halite:vic policy='paper' cif-threshold='8' iops-threshold='9' epoch-ms='9' deadline-us='9'
            min-interval-us='9' disk-depth='9'/>"""
    domain(disk_device="scsi-hd").define(build_metadata(all_settings)).virsh("start", "--paused")
    assert "vic" in host.run_halite_json("status", "web")["in-effect"]


@pytest.mark.parametrize("name", ["a 'name' & $(more) than twenty long", "wéb-" + "ü" * 30])
def test_domain_names_with_special_characters(host, domain, name):
    domain(name).define(build_metadata("<halite:save/>")).virsh("start", "--paused")
    assert host.run_halite_json("status", name)["in-effect"] == "save"


def test_disable_convert_rejects_a_link_of_qemus_user(host, domain):
    web = domain(memory=64).define(build_metadata("<halite:save/>"))
    web.virsh("start", "--paused")
    web.virsh("managedsave")
    managed, root_file = "/var/lib/libvirt/qemu/save/web.save", "/var/tmp/roots.save"
    host.run("mv", managed, root_file)
    host.run("chown", "root", root_file)
    host.run("setpriv", "--reuid=libvirt-qemu", "ln", "-s", root_file, managed)
    result = host.try_run("halite", "disable", "--convert", "web")
    assert result.returncode == 1 and "belongs to uid" in result.stderr
    assert host.run_halite_json("verify", root_file)["ok"]


def test_domain_without_the_flag_is_untouched(host, domain):
    web = domain().define(FOREIGN_METADATA, EMULATOR)
    web.virsh("start", "--paused")
    assert "halite" not in host.run("ls", f"/var/lib/libvirt/qemu/domain-{web.virsh('domid')}-web")
    assert host.run_halite_json("status", "web")["in-effect"] == "none"


def test_session_daemon(host):
    xml = """<domain type='qemu'><name>own</name><memory unit='MiB'>32</memory>
        <os><type>hvm</type></os></domain>"""
    script = """
        mkdir -p ~/.config/libvirt && echo max_core=0 >~/.config/libvirt/qemu.conf
        virsh define /dev/fd/3 3<<<"$0" && halite enable own && virsh start own --paused &&
        virsh managedsave own && halite verify ~/.config/libvirt/qemu/save/own.save &&
        virsh start own && halite status own && virsh managedsave own &&
        halite disable --convert own && virsh start own && virsh destroy own
    """
    host.run("install", "-d", "-o", "nobody", "/var/own")
    user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    output = host.run(*user, "env", "HOME=/var/own", "bash", "-c", script, xml)
    assert "in-effect: save mig\n" in output and "converted /var/own" in output


@pytest.mark.core
def test_disable_lists_and_converts_saved_states(host, running_domain):
    web = running_domain()
    memory = web.create_snapshot("paused")
    web.create_snapshot("live", "--live")
    assert "shutdown" in host.run_halite_json("disable", "web")["effect"]
    web.virsh("managedsave")
    assert get_dependency_kinds(host.run_halite_json("list")) == [
        "managed save",
        "snapshot",
        "snapshot",
    ]
    assert "halite disable --convert 'web'" in host.run("halite", "disable", "web")

    assert get_dependency_kinds(host.run_halite_json("disable", "--convert", "web")) == []
    assert "halite" not in host.virsh("save-image-dumpxml", memory).replace("org.halite", "")
    for step in ["start"], ["snapshot-revert", "live"], ["snapshot-revert", "paused"]:
        web.virsh(*step)
        assert EMULATOR not in web.virsh("dumpxml")
        Memcheck(web).verify()


def test_converting_after_a_revert_keeps_every_layer(host, running_domain):
    web = running_domain()
    web.create_snapshot("first")
    web.run("echo kept >/root/mark && sync")
    web.create_snapshot("second")
    web.virsh("snapshot-revert", "first")
    host.run_halite_json("disable", "--convert", "web")
    assert web.virsh("snapshot-current", "--name") == "first"
    web.virsh("snapshot-revert", "second")
    assert (web.local_directory / "disk.first").exists()
    assert web.run("dd if=/root/mark iflag=direct status=none") == "kept\n"


def test_package_removal_is_rejected_even_if_libvirt_is_unreachable(host, domain):
    prerm = ["env", "PATH=/var/tmp/stub:/usr/bin", "/run/checkout/packaging/halite/prerm", "remove"]
    host.run("install", "-D", "/usr/bin/false", "/var/tmp/stub/halite")
    host.run(*prerm)
    domain().define(build_metadata("<halite:save/>"))
    result = host.try_run(*prerm)
    assert result.returncode and "web.xml needs Halite" in result.stderr
