"""Types of command-line options."""

import argparse
from collections.abc import Iterable


def parse_positive_int(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {number}")
    return number


def add_selection(parser: argparse.ArgumentParser, option: str, choices: Iterable[str]) -> None:
    """Add `option`, a comma-separated subset of `choices` that defaults to all of them."""
    all_choices = list(choices)

    def parse_selection(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(all_choices):
            raise argparse.ArgumentTypeError(f"'{unknown.pop()}' is not in {','.join(all_choices)}")
        return [choice for choice in all_choices if choice in text.split(",")]

    parser.add_argument(
        option,
        type=parse_selection,
        default=all_choices,
        metavar="LIST",
        help=",".join(all_choices),
    )
