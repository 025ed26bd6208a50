"""Reports, exit codes and argument errors of the halite command."""

import json
import subprocess

import pytest

from harness import HALITE, Config, wait_for
from harness.checkpoint import save_checkpoint
from harness.cli import run_halite
from harness.file_faults import hold_write_lease
from harness.firmware import FIRMWARE_ONLY


def test_reports_and_exit_codes(test_host):
    image = save_checkpoint(test_host.start(FIRMWARE_ONLY))
    info = json.loads(run_halite("info", "--json", image).stdout)
    assert info["image-size"] == image.stat().st_size
    assert {"name": "pc.ram", "size": 64 << 20} in info["regions"]
    assert "codec: auto" in run_halite("info", image).stdout
    with image.open("rb") as file:
        cat = ["sh", "-c", f"cat | '{HALITE}' verify --json -"]
        assert json.loads(subprocess.check_output(cat, stdin=file)) == info | {"ok": True}

    assert run_halite("info").returncode == run_halite("nonsense").returncode == 2
    missing = run_halite("info", test_host.directory / "missing")
    assert missing.returncode == 1 and "No such file" in missing.stderr
    full = run_halite("convert", image, "/dev/full")
    assert full.returncode == 1 and "No space left" in full.stderr


@pytest.mark.parametrize("command", ["convert", "repack"])
def test_concurrently_deleted_output_is_not_recreated(test_host, command):
    """libvirt deletes a managed save when its domain starts."""
    vm = test_host.start(Config(guest=None), paused=True)
    image, output = save_checkpoint(vm), test_host.directory / "output"
    vm.quit()
    output.touch()
    with hold_write_lease(image):
        child = subprocess.Popen([HALITE, command, image, output], stderr=subprocess.PIPE)
        wait_for(lambda: list(test_host.directory.glob("output.*")), "the temporary file")
        output.unlink()
    assert b"was deleted" in child.communicate()[1] and child.returncode
    assert not list(test_host.directory.glob("output*"))


def test_repack_rejects_invalid_options(guest, test_host):
    image = save_checkpoint(guest())
    for options, status, cause in [
        (["--order-from", image], 1, "holds no trace"),
        (["--order", "best"], 2, "'physical' or 'random', not 'best'"),
        (["--level", 20], 1, "zstd has levels 1 to 19"),
    ]:
        result = run_halite("repack", *options, image, test_host.directory / "out")
        assert result.returncode == status and cause in result.stderr
    assert not (test_host.directory / "out").exists()
