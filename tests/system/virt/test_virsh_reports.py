"""halite status and doctor report QEMU's actual state, and virsh reports why a start failed."""

import json
import subprocess

import pytest

from harness import CommandError, Memcheck, wait_for
from harness.domain import EMULATOR, STOCK_EMULATOR, build_metadata
from harness.file_faults import flip_bit
from harness.paths import PATCHED
from harness.save_file import SAVE_HEADER

NAMESPACE = "urn:halite:domain:1"
SAVE = build_metadata("<halite:save/>")

SERVE_ONCE = """
    alarm 120; $| = 1;
    $server = IO::Socket::UNIX->new(Local => $ARGV[0], Listen => 1) or die;
    print "listening\n";
    print { $server->accept } $ARGV[1];
"""

# The element, its attribute, and the lowest and highest value that QEMU accepts
RANGES = [
    ("save", "retry-time", 0, 2**32 - 1),
    ("save", "trace-time", 0, 2**32 - 1),
    ("mig", "level", 0, 7),
    ("mig", "history-size", 16 << 20, 64 << 30),
    ("vic", "cif-threshold", 2, 1024),
    ("vic", "iops-threshold", 1, 10**7),
    ("vic", "epoch-ms", 1, 60000),
    ("vic", "deadline-us", 1, 10**6),
    ("vic", "min-interval-us", 0, 10**6),
    ("vic", "disk-depth", 1, 1024),
]


def set_metadata(domain, content, *options):
    xml = f"<settings>{content}</settings>"
    domain.virsh("metadata", NAMESPACE, "--key", "halite", "--set", xml, *options)


def get_faults(host):
    findings = json.loads(host.try_run("halite", "doctor", "--json").stdout)["findings"]
    return "\n".join(finding["found"] for finding in findings if not finding["ok"])


def is_accepted_by_qemu(element, attribute, value):
    if element == "vic":
        option = ["-device", f"virtio-scsi-pci,vic-{attribute}={value}"]
    else:
        prefix = "halite" if element == "save" else element
        option = ["-global", f"migration.{prefix}-{attribute}={value}"]
    command = [PATCHED, "-S", "-nodefaults", "-display", "none", "-monitor", "stdio", *option]
    return subprocess.run(command, input=b"quit\n", capture_output=True).returncode == 0


def test_settings_have_the_ranges_of_qemus_properties(host, domain):
    """A value that only QEMU rejected would pass the doctor, and stop a restore."""
    web = domain().define(SAVE)
    for element, attribute, lowest, highest in RANGES:
        for value in {max(lowest - 1, 0), lowest, highest, highest + 1}:
            set_metadata(web, f"<{element} {attribute}='{value}'/>", "--config")
            is_valid = "definition-error" not in host.run_halite_json("status", "web")
            assert is_valid == (lowest <= value <= highest), (attribute, value)
            assert is_valid == is_accepted_by_qemu(element, attribute, value), (attribute, value)


@pytest.mark.parametrize(
    "content", ["<mig history-size='256'/>", "<mig level='9'/>", "<vic deadline-us='0'/>"]
)
def test_doctor_and_start_give_the_same_error(host, domain, content):
    domain().define(build_metadata(content))
    fault = get_faults(host).removeprefix("web: ")
    assert "must be at least" in fault
    assert fault in host.try_run("virsh", "start", "web").stderr


def test_in_effect_does_not_follow_the_live_xml(host, domain):
    web = domain(disk_device="scsi-hd").define(build_metadata("<halite:mig/><halite:vic/>"))
    web.virsh("start", "--paused")
    set_metadata(web, "<save/>", "--live")
    assert host.run_halite_json("status", "web")["in-effect"] == "mig vic"
    web.virsh("metadata", NAMESPACE, "--remove", "--live")
    assert host.run_halite_json("status", "web")["in-effect"] == "mig vic"


def test_vic_is_in_effect_once_there_is_a_device(host, domain):
    web = domain()
    address = "<address type='pci' bus='0' slot='5'/>"
    port = f"<controller type='pci' index='1' model='pcie-root-port'>{address}</controller>"
    xml = web.build_xml(build_metadata("<halite:vic/>")).replace("</devices>", f"{port}</devices>")
    host.virsh("define", "/dev/stdin", stdin=xml)
    web.virsh("start", "--paused")
    assert host.run_halite_json("status", "web")["in-effect"] == "none"
    controller = "<controller type='scsi' model='virtio-scsi'/>"
    host.virsh("attach-device", "web", "/dev/stdin", "--live", stdin=controller)
    assert host.run_halite_json("status", "web")["in-effect"] == "vic"


def test_compressor_in_qemu_conf_is_reported(make_host, domain):
    with make_host() as host:
        lines = '#save_image_format = "raw"\r\n  save_image_format="zstd" # smaller\r\n'
        host.run("tee", "--append", "/etc/libvirt/qemu.conf", stdin=lines)
        with domain(on=host.install().start()).define(SAVE) as web:
            web.virsh("start", "--paused")
            status = host.run_halite_json("status", "web")
            assert status["in-effect"] == "none" and "zstd" in status["stock-saves"]
            assert 'save_image_format = "zstd"' in get_faults(host)
            assert "(zstd)" in host.try_run("halite", "info", web.save()).stderr


def test_saved_guest_starts_with_invalid_settings(host, other_host, running_domain):
    web = running_domain()
    set_metadata(web, "<save codec='lz5'/><mig level='9'/>", "--live")
    assert "web (running)" in get_faults(host)
    web.virsh("managedsave")
    web.virsh("start")
    status = host.run_halite_json("status", "web")
    assert status["in-effect"] == "none" and "codec='lz5'" in status["settings-ignored"]
    web.migrate(other_host)
    Memcheck(web).verify()


@pytest.mark.parametrize("emulator", [EMULATOR, STOCK_EMULATOR])
def test_snapshots_revert_with_invalid_settings(domain, emulator):
    web = domain(memory=64).define("", emulator)
    web.virsh("start", "--paused")
    set_metadata(web, "<vic deadline-us='0'/>", "--live", "--config")
    web.virsh("snapshot-create-as", "internal")
    web.restore(web.save())
    web.virsh("destroy")
    web.virsh("snapshot-revert", "internal")
    assert web.virsh("domstate") == "paused"


def test_settings_without_our_emulator_are_reported(host, domain):
    domain().define(SAVE, STOCK_EMULATOR).virsh("start", "--paused")
    status = host.run_halite_json("status", "web")
    assert status["in-effect"] == "none" and "<emulator>" in status["settings-ignored"]
    assert "<emulator>" in get_faults(host)


def corrupt_image(domain, image, fraction):
    """Flip a bit at `fraction` of the length of the Halite image that follows libvirt's header."""
    domain.host.run("chmod", "666", image)
    with (domain.local_directory / image.name).open("r+b") as file:
        size = file.seek(0, 2)
        file.seek(0)
        start = SAVE_HEADER.size + SAVE_HEADER.unpack(file.read(SAVE_HEADER.size))[2]
        flip_bit(file, start + int((size - 1 - start) * fraction))


@pytest.mark.parametrize("fraction", [0.002, 1], ids=["first-blocks", "end"])
def test_virsh_reports_image_corruption(host, running_domain, fraction):
    web = running_domain()
    memory = web.create_snapshot("one")
    corrupt_image(web, memory, fraction)
    with pytest.raises(CommandError, match="the image is"):
        web.virsh("snapshot-revert", "one")
    host.try_run("virsh", "destroy", "web")
    with pytest.raises(CommandError, match="the image is"):
        web.restore(memory)


def test_damage_is_shown_by_status_doctor_and_resume(host, running_domain):
    web = running_domain()
    image = web.save()
    corrupt_image(web, image, 0.9)
    web.restore(image, "--paused")
    wait_for(
        lambda: host.run_halite_json("status", "web")["image"]["status"] != "loading", "the load"
    )
    report = host.run_halite_json("status", "web")["image"]
    assert report["status"] == "damaged" and report["missing-pages"] > 0
    assert "checksum" in report["error"] and report["error"] in host.run("halite", "status", "web")
    assert report["error"] in get_faults(host)
    assert report["error"] in host.try_run("virsh", "resume", "web").stderr


def test_status_treats_the_report_as_untrusted(host, domain):
    web = domain(memory=64).define(SAVE)
    web.virsh("start", "--paused")
    image = {"status": "damaged", "total": 8, "remaining": [], "missing-pages": 2}
    report = {"query-halite": image | {"error": "cause\x1b[2J"}, "query-vic": [{"enabled": {}}]}
    socket = f"/var/lib/libvirt/qemu/domain-{web.virsh('domid')}-web/halite.sock"
    host.run("rm", socket)
    server = host.build_command(
        "perl", "-MIO::Socket::UNIX", "-e", SERVE_ONCE, socket, json.dumps(report)
    )
    with subprocess.Popen(server, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        result = host.try_run("halite", "status", "web")
    assert (result.returncode, result.stderr) == (0, "")
    assert "status damaged" in result.stdout
    assert "missing-pages 2  error cause [2J" in result.stdout


def test_status_rejects_a_link_in_place_of_its_socket(host, domain):
    web = domain().define(SAVE)
    web.virsh("start", "--paused")
    socket = f"/var/lib/libvirt/qemu/domain-{web.virsh('domid')}-web/halite.sock"
    host.run("ln", "-sf", "/run/libvirt/libvirt-sock", socket)
    host.run("chown", "--no-dereference", "libvirt-qemu", socket)
    result = host.try_run("halite", "status", "web")
    assert result.returncode == 1 and "belongs to uid" in result.stderr
