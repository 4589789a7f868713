"""`softgauge-edge`. Nothing heavy is imported until a command needs it."""

import argparse
import logging
import os
import sys
from pathlib import Path

from edge.errors import InputError

COMMANDS = {
    "run": "publish virtual readings and events until stopped",
    "check": "validate the configuration and the bundle",
}


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # The arrays are small: threads and huge pages would only cost memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    # The journal dates each line itself.
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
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
    return parser


def _dispatch(options: argparse.Namespace) -> int:
    from edge.bundle import load_bundle
    from edge.config.settings import load_config
    from edge.service.daemon import Daemon

    config = load_config(options.config)
    if config.bundle is None:
        raise InputError(f'{options.config}: "bundle" is missing')
    bundle = load_bundle(config.bundle)
    daemon = Daemon(config, bundle)
    if options.command == "run":
        daemon.run()
    else:
        print(f"{options.config} and its bundle are valid")
    return 0


if __name__ == "__main__":
    sys.exit(main())
