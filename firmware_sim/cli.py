"""The `softgauge-sim` command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from edge.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return options.command(options)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2


def _between(low: float, high: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low:,} and {high:,}")
        return kind(text)

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="softgauge-sim")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    history = commands.add_parser("history", help="write a history of the simulated plant")
    history.set_defaults(command=_history)
    history.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    history.add_argument("--rows", type=_between(1, 2_000_000), default=10_080)
    history.add_argument("--sensors", type=_between(2, 200), default=24)
    history.add_argument("--seed", type=_between(0, 2**32), default=0)
    return parser


def _history(options: argparse.Namespace) -> int:
    from firmware_sim.plant import simulate

    simulate(options.rows, options.seed, sensors=options.sensors).write_csv(options.output)
    return 0
