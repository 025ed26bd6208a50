"""Real KVM on a machine that has none: run a command in a TCG guest that emulates AMD-V.

The outer guest's root is this machine's, read-only.  It can write to build/, and to a scratch disk
in TMPDIR.  It has no network.  HALITE_OUTER names the outer guest.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .config import KERNEL_OPTIONS
from .host import TestHost
from .paths import BUILD, PATCHED, get_guest_directory
from .vm import DIE_WITH_PARENT

MEMORY = "6G"
SCRATCH_SIZE = "32G"  # sparse
# The outer guest's CPU, without SVM, and with asynchronous page faults as in "-cpu host"
INNER_CPU = "qemu64,+rdrand,-svm,+kvm-asyncpf-int"
INHERITED_VARIABLE_PREFIXES = ("PATH", "PYTHON", "PYTEST_", "HALITE_", "LANG")  # by prefix
HEARTBEAT_SECONDS = 15
STALL_TIMEOUT = 400.0  # includes the boot, which takes minutes on an overloaded host
VCPU_COUNT = 2

# libvirt's AppArmor profiles allow no library outside /usr, and another toolchain may have put its
# runtime first in ld.so.conf.  Each libvirt host builds its loader cache from that file.
PREFER_DEBIAN_LIBRARIES = [
    ["mkdir", "/run/etc", "/run/etc.work"],
    [
        "mount",
        "-t",
        "overlay",
        "-olowerdir=/etc,upperdir=/run/etc,workdir=/run/etc.work",
        "etc",
        "/etc",
    ],
    ["sed", "-i", "1i /usr/lib/x86_64-linux-gnu", "/etc/ld.so.conf"],
]


class StallError(Exception):
    """A vCPU of the outer guest has stopped scheduling tasks.  A command that hangs is no stall."""


def _build_virtfs_args(tag: str, path: Path, *options: str) -> list[str]:
    common = "local", f"mount_tag={tag}", "security_model=none", "multidevs=remap"
    return ["-virtfs", ",".join([*common, *options, "path=" + str(path).replace(",", ",,")])]


def _build_job_script(command: Sequence[str], writable: Sequence[Path]) -> str:
    variables = {k: v for k, v in os.environ.items() if k.startswith(INHERITED_VARIABLE_PREFIXES)}
    variables |= {"HALITE_ACCEL": "kvm", "HALITE_NESTED": "1"}
    variables |= {"TMPDIR": "/dev/tmp", "HOME": "/dev/tmp"}
    variables.setdefault("HALITE_CPU", INNER_CPU)
    # Without the page cache, 9p returns short reads, which QEMU treats as a truncated file.
    mount = ["mount", "-t", "9p", "-o", "trans=virtio,msize=512000,cache=loose"]
    steps = [[*mount, f"rw{index}", str(path)] for index, path in enumerate(writable)]
    steps += PREFER_DEBIAN_LIBRARIES
    steps += [["cd", os.getcwd()], ["env", *map("=".join, variables.items()), *command]]
    heartbeat = f"while echo >>/run/job/heartbeat-$0; do sleep {HEARTBEAT_SECONDS}; done"
    return f"""
        for cpu in $(seq 0 {VCPU_COUNT - 1}); do
            taskset -c $cpu chrt 99 sh -c {shlex.quote(heartbeat)} $cpu &
        done
        {" && ".join(map(shlex.join, steps))}
        echo $? $(cat /proc/uptime) >/run/job/status
        sync
        echo 0 >/proc/sys/kernel/printk
        echo o >/proc/sysrq-trigger
        sleep 60
    """


def run_with_watchdog(
    command: Sequence[str], directory: Path, heartbeats: Sequence[Path], stall_timeout: float
) -> None:
    """Kill `command` if any of the `heartbeats` files is not written for `stall_timeout` s."""
    for path in heartbeats:
        path.touch()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=directory) as child:
        try:
            while child.poll() is None:
                for path in heartbeats:
                    if time.time() - path.stat().st_mtime > stall_timeout:
                        raise StallError(
                            f"the outer guest stalled: no {path.name} for {stall_timeout:g} s"
                        )
                time.sleep(0.1)
        finally:
            child.kill()
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)


def run_command(command: Sequence[str], timed: bool = False) -> int:
    """Run `command` in the outer guest, in the current directory, and return its exit status.

    With `timed`, raise RuntimeError if the outer guest's clock ran more than 5% fast.
    """
    outer = get_guest_directory(os.environ.get("HALITE_OUTER", "outer"))
    (BUILD / "cache").mkdir(exist_ok=True)
    writable = [BUILD.resolve(), (BUILD / "cache").resolve()]  # either may be a link

    with TestHost(BUILD / "nested") as test_host:
        job, scratch = test_host.directory / "job", test_host.directory / "scratch"
        job.mkdir()
        (job / "run").write_text(_build_job_script(command, writable))
        scratch.touch()
        mkfs = ["/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^has_journal,uninit_bg"]
        subprocess.run([*mkfs, scratch, SCRATCH_SIZE], check=True)

        # Stock TCG's AMD-V has races, which the series fixes.
        qemu = [*DIE_WITH_PARENT, str(PATCHED), "-nodefaults", "-no-user-config", "-no-reboot"]
        qemu += ["-accel", "tcg", "-cpu", "qemu64,+svm,+npt,+rdrand", "-m", MEMORY]
        qemu += ["-smp", str(VCPU_COUNT), "-display", "none", "-serial", "stdio"]
        qemu += ["-kernel", str(outer / "vmlinuz"), "-initrd", str(outer / "initrd.img")]
        qemu += ["-append", f"{KERNEL_OPTIONS} loglevel=3 panic=-1"]
        qemu += ["-drive", "if=virtio,format=raw,cache=unsafe,discard=on,file=scratch"]
        qemu += [
            *_build_virtfs_args("root", Path("/"), "readonly=on"),
            *_build_virtfs_args("job", job),
        ]
        for index, path in enumerate(writable):
            qemu += _build_virtfs_args(f"rw{index}", path)
        started = time.monotonic()
        heartbeats = [job / f"heartbeat-{cpu}" for cpu in range(VCPU_COUNT)]
        run_with_watchdog(qemu, test_host.directory, heartbeats, STALL_TIMEOUT)

        if not (job / "status").exists():
            raise RuntimeError("the outer guest exited before the command completed")
        status, uptime, _ = (job / "status").read_text().split()
        if timed and float(uptime) > 1.05 * (time.monotonic() - started):
            raise RuntimeError("the outer guest's clock ran fast: try again on an idle machine")
        return int(status)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python3 -m harness.nested", description=__doc__)
    parser.add_argument(
        "--retry-stall", action="store_true", help="run once more if the outer guest stalls"
    )
    parser.add_argument("command", nargs=argparse.PARSER)
    options = parser.parse_args(arguments)
    try:
        return run_command(options.command)
    except StallError as error:
        if not options.retry_stall:
            raise
        print(f"\n{error}; running the command once more", file=sys.stderr, flush=True)
    return run_command(options.command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
