"""A benchmark's results: tables on stdout, and everything as JSON under build/bench/."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Self

from harness import BUILD, Json, get_accelerator

RESULTS_DIRECTORY = BUILD / "bench"


def print_progress(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, cells)) for cells in zip(columns, *rows, strict=True)]
    print(f"\n{title} [{get_accelerator().upper()}]")
    for row in columns, ["-" * width for width in widths], *rows:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip(), flush=True)


def print_targets(title: str, targets: Iterable[Json]) -> None:
    rows = [
        [t["what"], f"{t['value']:.2f}", t["goal"], "met" if t["met"] else "MISSED"]
        for t in targets
    ]
    print_table(title, ["", "measured", "target", ""], rows)


class Report:
    """On exit, prints the targets and writes the JSON file, even after an exception."""

    def __init__(self, name: str, options: Json) -> None:
        self._name = name
        self._targets: list[Json] = []
        self._tables: list[Json] = []
        self.data: Json = {}  # raw measurements, in any form that JSON can hold
        self._environment = {
            "accelerator": get_accelerator(),
            "host": {"kernel": os.uname().release, "cpus": len(os.sched_getaffinity(0))},
            "options": options,
        }

    def add_table(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        cells = list(rows)
        self._tables.append({"title": title, "columns": columns, "rows": cells})
        print_table(title, columns, cells)

    def check_at_least(self, description: str, value: float, target: float) -> None:
        self._add_target(description, value, f">= {target:.3g}", value >= target)

    def check_at_most(self, description: str, value: float, target: float) -> None:
        self._add_target(description, value, f"<= {target:.3g}", value <= target)

    def _add_target(self, description: str, value: float, target: str, met: bool) -> None:
        self._targets.append({"what": description, "value": value, "goal": target, "met": met})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._targets:
            print_targets(f"Targets of {self._name}", self._targets)
        results = {"tables": self._tables, "targets": self._targets, "data": self.data}
        RESULTS_DIRECTORY.mkdir(exist_ok=True)
        path = RESULTS_DIRECTORY / f"{self._name}.json"
        document = {"complete": error is None, **self._environment, **results}
        path.write_text(json.dumps(document, indent=1, default=str) + "\n")
        print(f"\nWrote {path}")
