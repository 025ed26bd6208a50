"""convert and repack, on paths that another user controls and on outputs that exist."""

import contextlib
import os
import shutil
import subprocess

import pytest

from harness import HALITE, wait_for
from harness.checkpoint import save_checkpoint
from harness.cli import run_halite
from harness.file_faults import hold_write_lease
from harness.paths import RELEASED_IMAGES
from harness.root import SUDO, run_as_root

RELEASED_IMAGE = RELEASED_IMAGES / "v1-zstd.img"
OTHER_UID = 65534
COMMANDS = ["convert", "repack"]


def run_halite_as_root(*arguments):
    command = [*SUDO, HALITE, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def chown_to_other_user(path):
    run_as_root("chown", "--no-dereference", str(OTHER_UID), path)
    return path


def create_foreign_link(link, target):
    run_as_root("ln", "-s", target, link)
    return chown_to_other_user(link)


@pytest.fixture
def image(tmp_path):
    """An image owned by root, in a directory owned by root."""
    path = tmp_path / "root" / "saved.img"
    run_as_root("install", "-Dm644", RELEASED_IMAGE, path)
    yield path
    run_as_root("rm", "-r", path.parent)


@pytest.fixture
def foreign_directory(tmp_path):
    path = tmp_path / "other"
    path.mkdir()
    yield chown_to_other_user(path)
    run_as_root("rm", "-r", path)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("component", ["file", "directory", "dangling", "chain"])
def test_foreign_link_to_roots_file_is_rejected(image, foreign_directory, command, component):
    targets = {"directory": image.parent, "dangling": image.with_name("new")}
    output = create_foreign_link(foreign_directory / "link", targets.get(component, image))
    if component == "directory":
        output /= image.name
    elif component == "chain":
        run_as_root("ln", "-s", output, foreign_directory / "roots-link")
        output = foreign_directory / "roots-link"
    result = run_halite_as_root(command, RELEASED_IMAGE, output)
    assert result.returncode == 1 and f"'link' belongs to uid {OTHER_UID}" in result.stderr
    assert os.listdir(image.parent) == [image.name]
    assert image.read_bytes() == RELEASED_IMAGE.read_bytes()


def test_foreign_link_as_input_is_rejected(image, foreign_directory):
    link = create_foreign_link(foreign_directory / "link", image)
    result = run_halite_as_root("convert", link, foreign_directory / "output")
    assert result.returncode == 1 and "belongs to uid" in result.stderr
    assert os.listdir(foreign_directory) == ["link"]


def test_foreign_link_to_its_owners_file_is_followed(foreign_directory):
    target = foreign_directory / "image"
    run_as_root("cp", RELEASED_IMAGE, target)
    link = create_foreign_link(foreign_directory / "link", chown_to_other_user(target).name)
    assert run_halite_as_root("convert", link, link).returncode == 0
    assert link.is_symlink() and run_as_root("head", "-c4", target) == "QEVM"
    assert target.stat().st_uid == OTHER_UID


def test_hard_link_to_roots_symbolic_link_is_rejected(image, foreign_directory):
    run_as_root("ln", "-s", image, image.with_name("link"))
    run_as_root("ln", "--physical", image.with_name("link"), foreign_directory / "link")
    result = run_halite_as_root("convert", RELEASED_IMAGE, foreign_directory / "link")
    assert result.returncode == 1 and "several hard links" in result.stderr
    assert image.read_bytes() == RELEASED_IMAGE.read_bytes()


def test_hard_link_as_output_leaves_the_other_name_intact(image, foreign_directory):
    link = foreign_directory / "link"
    run_as_root("ln", image, link)
    assert run_halite_as_root("convert", link, link).returncode == 0
    assert image.read_bytes() == RELEASED_IMAGE.read_bytes() and link.stat().st_uid == 0


def test_owner_of_the_output_does_not_receive_roots_image(image, foreign_directory):
    output = foreign_directory / "output"
    run_as_root("touch", output)
    assert run_halite_as_root("convert", image, chown_to_other_user(output)).returncode == 0
    assert (output.stat().st_uid, output.stat().st_mode & 0o777) == (0, 0o600)


def test_foreign_fifo_is_never_opened(image, foreign_directory):
    fifo = foreign_directory / "fifo"
    run_as_root("mkfifo", fifo)
    chown_to_other_user(fifo)
    for arguments in ["convert", "--force", image, fifo], ["info", fifo], ["verify", fifo]:
        result = run_halite_as_root(*arguments)
        assert result.returncode == 1 and "not a regular file" in result.stderr


def test_directory_concurrently_replaced_by_a_link_is_not_followed(tmp_path, start_blocked_convert):
    directory, link_target = tmp_path / "directory", tmp_path / "victim"
    directory.mkdir()
    link_target.mkdir()
    with start_blocked_convert(directory / "output") as child:
        directory.rename(tmp_path / "moved")
        directory.symlink_to(link_target)
    assert child.wait() == 0
    assert os.listdir(link_target) == [] and os.listdir(tmp_path / "moved") == ["output"]


def test_concurrently_created_output_is_kept(tmp_path, start_blocked_convert):
    output = tmp_path / "output"
    with start_blocked_convert(output) as child:
        output.write_text("unrelated")
    assert child.wait() == 1 and output.read_text() == "unrelated"


@pytest.fixture
def start_blocked_convert(tmp_path):
    """Start a conversion that creates its temporary file, and then waits to open its input."""

    @contextlib.contextmanager
    def start(output):
        source = shutil.copy(RELEASED_IMAGE, tmp_path / "source")
        with hold_write_lease(source):
            child = subprocess.Popen([HALITE, "convert", source, output])
            wait_for(lambda: list(output.parent.glob("output.*")), "the temporary file")
            yield child

    return start


@pytest.mark.parametrize("command", COMMANDS)
def test_unrelated_output_needs_force(tmp_path, command):
    disk = tmp_path / "disk.qcow2"
    content = b"QFI\xfb" + bytes(4096)
    disk.write_bytes(content)
    result = run_halite(command, RELEASED_IMAGE, disk)
    assert result.returncode == 1 and "--force" in result.stderr
    assert os.listdir(tmp_path) == [disk.name] and disk.read_bytes() == content
    run_halite(command, "--force", RELEASED_IMAGE, disk, check=True)
    assert not disk.read_bytes().startswith(b"QFI")


def test_saved_states_and_the_input_are_replaced_without_force(tmp_path):
    output = tmp_path / "output"
    for content in b"", b"QEVM", b"LibvirtQemudSave", RELEASED_IMAGE.read_bytes():
        output.write_bytes(content)
        run_halite("convert", RELEASED_IMAGE, output, check=True)
    expected = output.read_bytes()
    output.write_bytes(b"prefix" + RELEASED_IMAGE.read_bytes())
    run_halite("convert", "--offset", 6, output, output, check=True)
    # Threads interleave the pages, and the stream repeats a RAM block's name at each change.
    assert output.stat().st_size == pytest.approx(len(expected), abs=1024)
    assert output.read_bytes()[:4] == b"QEVM"


def test_inherited_pipes_work_by_name():
    script = 'cat "$1" | "$0" verify /dev/stdin >&2 && "$0" convert "$1" /dev/stdout'
    assert subprocess.check_output(["sh", "-c", script, HALITE, RELEASED_IMAGE])[:4] == b"QEVM"


def test_write_error_in_any_thread_is_reported(guest, tmp_path):
    """Threads write the pages, and errno belongs to the one whose write failed."""
    image = save_checkpoint(guest())
    for size_limit in range(2 << 20, 22 << 20, 1 << 20):
        script = f'trap "" XFSZ; exec prlimit --fsize={size_limit} "$@"'
        command = ["sh", "-c", script, "-", HALITE, "convert", image, tmp_path / "output"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1 and "cannot write the output: File too large" in result.stderr
    assert os.listdir(tmp_path) == []
