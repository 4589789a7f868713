"""The commands and options of `softgauge-edge`. Each command imports only what it needs."""

import argparse
import io
import logging
import os
import sys
from math import inf
from pathlib import Path

from edge.errors import InputError, UnansweredError

COMMANDS = {
    "run": "publish virtual readings and events until stopped",
    "check": "validate the configuration and bundle, and compare live readings with the history",
    "record": "write live readings to files for `softgauge train`; needs no bundle",
    "status": "show every gateway and asset on the broker, worst first",
    "activate": "check a bundle and switch the gateway to it; go back if the gateway fails with it",
    "rollback": "switch the gateway back to the bundle before the active one",
}

# These go to a running gateway, through the broker.
OPERATOR_COMMANDS = {
    "accept": "take an asset's present behaviour as normal",
    "mute": "raise no alarm of an asset and learn nothing from it, as during maintenance",
    "unmute": "end an asset's mute",
    "verify": "end the doubt about a sensor that you have checked or replaced",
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
    if options.command in ("status", *OPERATOR_COMMANDS):
        logging.disable()  # the MQTT client's remarks; a failure is reported once, below
    try:
        return _dispatch(options)
    except InputError as error:
        print(error, file=sys.stderr)
        return 1 if isinstance(error, UnansweredError) else 2
    except KeyboardInterrupt:
        return 1
    except BrokenPipeError:
        if options.command == "run":
            raise
        # The reader has gone, as with `| head`. Python would fail again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="softgauge-edge", description="The Softgauge gateway: virtual sensors over MQTT."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in (COMMANDS | OPERATOR_COMMANDS).items():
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
    commands.choices["status"].add_argument("--json", action="store_true", help="for scripts")
    for name in OPERATOR_COMMANDS:
        commands.choices[name].add_argument("asset")
        commands.choices[name].add_argument(
            "--gateway", metavar="NAME", help="default: the one that serves the asset"
        )
    commands.choices["mute"].add_argument("--hours", type=float, help="default: 8; at most 168")
    commands.choices["verify"].add_argument("sensor", nargs="?", help="default: all physical ones")
    _add_rollout_options(commands.choices["activate"], commands.choices["rollback"])
    return parser


def _add_rollout_options(
    activate: argparse.ArgumentParser, rollback: argparse.ArgumentParser
) -> None:
    activate.add_argument("bundle", type=Path, help="the folder that `softgauge train` wrote")
    rollback.add_argument(
        "--from",
        type=Path,
        dest="bundle",
        help="do nothing unless this is the active bundle, so that it is safe to repeat",
    )
    for command in (activate, rollback):
        command.add_argument(
            "--watch",
            type=seconds,
            default=3,
            metavar="SECONDS",
            help="go back if the gateway stops this soon after the switch (default: %(default)s)",
        )
        command.add_argument(
            "--require-running", action="store_true", help="fail if no gateway is running"
        )
    activate.add_argument(
        "--other-sensors", action="store_true", help="allow one that shares no sensor with the old"
    )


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
    if options.command == "status":
        from edge.config.settings import load_config
        from edge.service.status import status

        status(load_config(options.config), options.json)
        return 0
    if options.command in ("activate", "rollback"):
        from edge.service.rollout import RolloutSettings, activate, rollback

        other_sensors = options.command == "activate" and options.other_sensors
        settings = RolloutSettings(options.watch, options.require_running, other_sensors)
        if options.command == "activate":
            return activate(options.bundle, options.config, settings)
        return rollback(options.config, settings, options.bundle)
    if options.command in OPERATOR_COMMANDS:
        print(_send(options))
        return 0
    from edge.service.daemon import Daemon

    Daemon(options.config).run()
    return 0


def _send(options: argparse.Namespace) -> str:
    from edge.config.settings import load_config
    from edge.mqtt.remote import gateway_of, send_command

    config, given = load_config(options.config), vars(options)
    gateway = options.gateway or gateway_of(config, options.asset)
    keys = {key: given[key] for key in ("hours", "sensor") if given.get(key) is not None}
    return f"{gateway}: {send_command(config, gateway, options.command, options.asset, **keys)}"
