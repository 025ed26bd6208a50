"""Save, restore and migration through virsh: stock formats, Halite, and libvirt's overhead."""

import argparse
import contextlib
import shutil
from pathlib import Path

from harness import Config, Template, TestHost, migrate, save, wait_migration
from harness.domain import Domain, build_metadata
from harness.libvirt import LibvirtHost
from harness.relay import Relay
from harness.save_file import TemplateSaveFile
from harness.units import MIB

from .lib import volume
from .lib.checkpoint import Checkpoint
from .lib.guests import create_test_host, get_warm_template
from .lib.methods import HALITE
from .lib.migration_runs import ROUND_TRIP_TIME, build_mig_method, measure_relayed
from .lib.report import Report, print_progress
from .lib.samples import Timings
from .lib.virsh import ZSTD_MIGRATION, SaveRestoreCycle, add_host

HALITE_METADATA = build_metadata("<halite:save/><halite:mig/>")
SAVES = {
    "stock zstd": ("", ["--image-format", "zstd"]),
    "halite": (HALITE_METADATA, []),
    "halite sparse": (HALITE_METADATA, ["--image-format", "sparse"]),
}
MIGRATIONS = {"stock zstd": ("", ZSTD_MIGRATION), "halite": (HALITE_METADATA, [])}
MBITS = 100

# Halite's maximum time through virsh, less libvirt's fixed cost, relative to its time over QMP
TOLERANCE = 1.25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--raw", action="store_true", help="also stock's default format, once")
    parser.set_defaults(repeats=2)


def measure_save_restore(
    domain: Domain, directory: Path, options: list[str], repeats: int
) -> Timings:
    """Always restore the first image: a later one is ordered by the preceding restore's faults."""
    first = SaveRestoreCycle(domain, directory, options)
    first.save()
    disk = domain.local_directory / "disk.qcow2"
    saved_disk = shutil.copyfile(disk, disk.with_suffix(".saved"))
    for remaining in reversed(range(repeats)):
        first.restore()
        first.wait_loaded()
        if remaining:
            with first.results.measure("save"):
                domain.virsh("save", directory / "later", *options)
            shutil.copyfile(saved_disk, disk)
    return first.results


def measure_snapshot_pauses(domain: Domain, repeats: int) -> Timings:
    """Return QEMU's downtimes in ms.  Stock's excludes the disk snapshot, which comes after it."""
    pauses = Timings()
    for index in range(repeats):
        domain.create_snapshot(f"halite-{index}", "--live", "--halite")
        pauses["--live --halite"].append(int(domain.get_job_info()["downtime"]))
    domain.create_snapshot("stock", "--live")
    pauses["--live"].append(int(domain.get_job_info()["downtime"]))
    return pauses


def measure_migration(
    domain: Domain, destination: LibvirtHost, options: list[str], results: Timings
) -> None:
    with Relay(0, MBITS, ROUND_TRIP_TIME) as link, results.measure("migrate"):
        domain.migrate(destination, *options, relay=link)
    results["sent"].append(link.bytes / MIB)


def measure_over_qmp(
    test_host: TestHost, server: Template, directory: Path, repeats: int
) -> Timings:
    checkpoint = Checkpoint(test_host, server, HALITE, directory)
    results = Timings()
    checkpoint.save()
    for _ in range(repeats):
        checkpoint.measure_restore()
    results.update(checkpoint.results)
    with create_test_host() as migration_host:
        method = build_mig_method("MiG")
        result = measure_relayed(
            migration_host, method.start(migration_host, server), method, MBITS
        )
    results["migrate"].append(result.seconds)
    results["sent"].append(result.mib)
    return results


def measure_fixed_cost(hosts: tuple[LibvirtHost, LibvirtHost], repeats: int) -> dict[str, float]:
    """Return the seconds that virsh adds to each QMP operation, for a guest that has never run."""
    config = Config(memory=64)
    virsh, qmp = Timings(), Timings()
    for _ in range(repeats):
        with Domain(hosts[0], config) as domain:
            domain.define(HALITE_METADATA).virsh("start", "--paused")
            with virsh.measure("save"):
                image = domain.save()
            with virsh.measure("reply"):
                domain.restore(image)
            with virsh.measure("migrate"):
                domain.migrate(hosts[1])
        with create_test_host() as test_host:
            vm = test_host.start(config, paused=True)
            vm.get_status()
            with qmp.measure("save"):
                save(vm, test_host.directory / "image", "halite")
            with qmp.measure("reply"):
                wait_migration(
                    vm := test_host.restore(vm, test_host.directory / "image", paused=True)
                )
            destination = test_host.start_destination(vm)
            destination.get_status()
            with qmp.measure("migrate"):
                migrate(vm, destination, "mig")
    return {key: virsh[key].median - qmp[key].median for key in virsh}


def run(options: argparse.Namespace, report: Report) -> None:
    server = get_warm_template("server")
    with volume.mount_cloud_volume() as cloud, create_test_host() as test_host:
        hosts = add_host(test_host), add_host(test_host)
        patched = add_host(test_host, patched=True)
        save_file = TemplateSaveFile(server, hosts[0].images)

        def start_domain(metadata: str, http: bool = False, host: LibvirtHost = hosts[0]) -> Domain:
            with contextlib.ExitStack() as stack:
                domain = stack.enter_context(Domain(host, save_file.config, http=http))
                domain.define(metadata).resume_from(save_file).run(":")
                stack.pop_all()
                return domain

        cases = {}
        if options.raw:
            with start_domain("", http=True) as domain:
                cases["stock raw"] = measure_save_restore(domain, cloud, [], 1)
        for name, (metadata, virsh_options) in SAVES.items():
            print_progress(f"{name}: save and restore")
            with start_domain(metadata, http=True) as domain:
                cases[name] = measure_save_restore(domain, cloud, virsh_options, options.repeats)
        print_progress("patched libvirt: save, restore and live snapshots")
        with start_domain(HALITE_METADATA, http=True, host=patched) as domain:
            cases["--halite"] = measure_save_restore(domain, cloud, ["--halite"], 1)
            pauses = measure_snapshot_pauses(domain, options.repeats)
        for name, (metadata, virsh_options) in MIGRATIONS.items():
            print_progress(f"{name}: migration")
            with start_domain(metadata) as domain:
                measure_migration(domain, hosts[1], virsh_options, cases[name])
        print_progress("the same over QMP, and libvirt's fixed cost")
        qmp = measure_over_qmp(test_host, server, cloud, options.repeats)
        fixed = measure_fixed_cost(hosts, options.repeats)

    report.data = {**cases, "halite over QMP": qmp, "fixed cost": fixed, "pauses": pauses}
    report.add_table(
        "Snapshot of memory and disk",
        ["", "pause, ms"],
        ([k, f"{v:.0f}"] for k, v in pauses.items()),
    )
    formats = {"size": ".0f", "save": ".2f", "reply": ".2f", "sent": ".0f", "migrate": ".2f"}
    report.add_table(
        f"The server through virsh: cloud volume, cold cache; {MBITS} Mbit/s link",
        ["", "image, MiB", "save, s", "first reply, s", "sent, MiB", "migration, s"],
        [
            *(
                [name, *(format(results[key], spec) for key, spec in formats.items())]
                for name, results in (cases | {"halite over QMP": qmp}).items()
            ),
            ["libvirt's fixed cost", *(f"{fixed[k]:.2f}" if k in fixed else "-" for k in formats)],
        ],
    )
    targets = [("halite", key) for key in fixed] + [("halite sparse", "save")]
    for name, key in targets:
        halite = cases[name][key].median
        stock = [cases[case_name][key] for case_name in cases if case_name.startswith("stock")]
        best = min(samples.median for samples in stock if samples)
        net_ratio = (halite - fixed[key]) / qmp[key].median
        report.check_at_least(f"{name}, {key}: times faster than stock's best", best / halite, 2)
        report.check_at_most(f"{name}, {key}: less fixed cost, over QMP's", net_ratio, TOLERANCE)
