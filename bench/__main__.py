"""Run the named benchmarks in full, or by default the short form of each, for one report.

A benchmark is a module of this package with run(options, report), and with
add_arguments(parser) if it has options of its own.
"""

import argparse
import importlib
import itertools
import pkgutil
import signal
import sys
from pathlib import Path
from types import ModuleType

from .lib.options import parse_positive_int
from .lib.report import Report

SHORT_OPTIONS = {
    "restore": "--parts save,resume,throughput,size --methods stream,mapped-ram,mmap,halite",
    "snapshot": "--gib 2 --disks cloud --repeats 1",
    "cli": "",
    "mig": "--mig-parts slow,unshaped",
    "vic": "--kinds read",
    "virsh": "",
}


def discover_benchmarks() -> dict[str, ModuleType]:
    names = [info.name for info in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = {name: importlib.import_module(f"bench.{name}") for name in names if name[0] != "_"}
    return {name: module for name, module in modules.items() if hasattr(module, "run")}


def make_parser(name: str, module: ModuleType) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python3 -m bench {name}", description=module.__doc__, add_help=False, allow_abbrev=False
    )
    parser.add_argument(
        "--repeats", type=parse_positive_int, default=3, help="runs of each case (3)"
    )
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
    return parser


def main() -> None:
    benchmarks = discover_benchmarks()
    names = list(itertools.takewhile(lambda argument: not argument.startswith("-"), sys.argv[1:]))
    arguments = sys.argv[1 + len(names) :]
    if unknown := set(names) - set(benchmarks):
        sys.exit(f"no benchmark '{unknown.pop()}': choose from {', '.join(benchmarks)}")
    parsers = {name: make_parser(name, benchmarks[name]) for name in names or benchmarks}
    if {"-h", "--help"} & set(arguments):
        print("\n".join(parser.format_help() for parser in parsers.values()))
        return

    # An option goes to each of the chosen benchmarks that has it.
    presets = dict.fromkeys(names, "") or SHORT_OPTIONS
    parsed = {
        name: parsers[name].parse_known_args([*preset.split(), *arguments])
        for name, preset in presets.items()
    }
    if unused := [
        argument for argument in arguments if all(argument in rest for _, rest in parsed.values())
    ]:
        sys.exit(f"unrecognized arguments: {' '.join(unused)}")

    # Exit by exception, so that guests are killed and volumes are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for name, (options, _) in parsed.items():
        with Report(name, vars(options)) as report:
            benchmarks[name].run(options, report)
    if not names:
        from .lib import summary  # imported late: NumPy needs features that the nested CPU lacks

        summary.write_summary(SHORT_OPTIONS)


main()
