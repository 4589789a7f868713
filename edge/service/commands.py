"""The commands and options of `softgauge-edge`. Each command imports only what it needs."""

import argparse
import io
import logging
import os
import sys
from math import inf
from pathlib import Path

from edge.errors import InputError

COMMANDS = {
    "run": "publish virtual readings and events until stopped",
    "check": "validate the configuration and bundle, and compare live readings with the history",
    "record": "write live readings to files for `softgauge train`; needs no bundle",
}


def run_command(arguments: list[str] | None) -> int:
    """Run the command that `arguments` give, or else `sys.argv`. Returns the exit status."""
    options = _parser().parse_args(arguments)
    # The arrays are small: threads and huge pages would only cost memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    # systemd's journal adds its own timestamps.
    stamp = "" if "JOURNAL_STREAM" in os.environ or options.command == "check" else "%(asctime)s "
    logging.basicConfig(level=logging.INFO, format=f"{stamp}%(message)s", datefmt="%F %T")
    try:
        return _dispatch(options)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="softgauge-edge", description="The Softgauge gateway: virtual sensors over MQTT."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "-c", "--config", type=Path, default="gateway.yaml", help="default: %(default)s"
        )
    commands.choices["check"].add_argument(
        "--listen",
        type=seconds,
        default=10,
        metavar="SECONDS",
        help="how long to listen; 0 leaves the broker alone (default: %(default)s)",
    )
    commands.choices["record"].add_argument(
        "--seconds", type=seconds, default=inf, help="stop after this long (default: never)"
    )
    return parser


def seconds(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


def _dispatch(options: argparse.Namespace) -> int:
    if options.command == "check":
        from edge.service.check import check

        return check(options.config, options.listen)
    if options.command == "record":
        from edge.service.record import record

        return record(options.config, options.seconds)
    from edge.service.daemon import Daemon

    Daemon(options.config).run()
    return 0
