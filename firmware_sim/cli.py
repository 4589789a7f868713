"""The `softgauge-sim` command. Each subcommand imports what it needs, so `--help` is quick."""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from edge.errors import InputError, missing_extra

# Modules that the `trainer`, `sim` and `dashboard` extras install.
OPTIONAL_MODULES = {
    *("amqtt", "polars", "rich", "scipy", "sklearn", "typer", "tzlocal"),
    *("flask", "plotly", "waitress"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return options.command(options)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in OPTIONAL_MODULES:
            raise
        print(missing_extra(error.name, "trainer,sim,dashboard"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 1


def _between(low: float, high: float, kind: type = int) -> Callable[[str], float]:
    """An argparse type for a number from `low` to `high`."""

    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low:,} and {high:,}")
        return kind(text)

    # argparse uses the function's name in its message for text that is not a number.
    number.__name__ = "whole number" if kind is int else "number"
    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="softgauge-sim", description="A simulated plant and its MQTT devices."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="train, run a gateway and watch its virtual readings")
    demo.set_defaults(command=_demo)
    add = demo.add_argument
    add("history", type=Path, nargs="?", metavar="HISTORY", help="default: the simulated plant")
    add("--physical", type=_between(1, 10_000), metavar="N", help="keep exactly N sensors")
    add("--seconds", type=_between(1, 3600, float), default=30, help="time to play for (30)")
    add("--dashboard", action="store_true", help="show six plants in a browser, until Ctrl-C")

    history = commands.add_parser("history", help="write a history of the simulated plant")
    history.set_defaults(command=_history)
    add = history.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="a .csv or .parquet file")
    add("--rows", type=_between(1, 2_000_000), default=10_080, help="default: 10080, a week")
    add("--sensors", type=_between(2, 200), default=24, help="default: 24")
    add("--period", type=_between(0.01, 3600, float), default=60, help="seconds; default: 60")
    add("--seed", type=_between(0, 2**32), default=0)

    fleet = commands.add_parser("fleet", help="play devices to a running gateway, and score it")
    fleet.set_defaults(command=_fleet)
    add = fleet.add_argument
    add("scenario", type=Path, nargs="?", metavar="SCENARIO", help="default: a bit of everything")
    add("-c", "--config", type=Path, required=True, metavar="FILE", help="the gateway.yaml")
    add("--broker", metavar="URL", help="if this machine knows the broker by another address")
    add("--history", type=Path, metavar="FILE", help="play this instead of the simulated plant")
    add("--assets", type=_between(1, 1000), metavar="N", help="default: the scenario's, or 20")
    add("--frames", type=_between(1, 10**7), metavar="N", help="default: the scenario's, or 720")
    add("--speed", type=_between(1, 10**6, float), metavar="X", help="1 is real time")
    add("--seed", type=_between(0, 2**32), metavar="N")
    return parser


def _stop_on_signals() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that child processes and folders are cleaned up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _demo(options: argparse.Namespace) -> int:
    from firmware_sim.demo.live import run_live_demo
    from firmware_sim.demo.run import run_demo

    _stop_on_signals()
    if options.dashboard:
        if options.history:
            raise InputError("--dashboard plays the simulated plant, and takes no HISTORY")
        return run_live_demo(options.physical)
    return run_demo(options.history, options.physical, options.seconds)


def _fleet(options: argparse.Namespace) -> int:
    from firmware_sim.commands.fleet import run_fleet

    _stop_on_signals()
    given = {key: getattr(options, key) for key in ("assets", "frames", "speed", "seed")}
    overrides = {key: value for key, value in given.items() if value is not None}
    return run_fleet(options.config, options.scenario, options.history, options.broker, overrides)


def _history(options: argparse.Namespace) -> int:
    from firmware_sim.plant import simulate

    plant = simulate(options.rows, options.seed, sensors=options.sensors, period=options.period)
    parquet = options.output.suffix.lower() == ".parquet"
    try:
        (plant.write_parquet if parquet else plant.write_csv)(options.output)
    except OSError as error:
        raise InputError(f"{options.output}: cannot be written: {error.strerror}") from None
    print(f"{options.output}: {options.rows:,} rows of {options.sensors} sensors", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
