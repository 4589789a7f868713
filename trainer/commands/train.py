"""`softgauge train`: from files of recorded readings to a bundle, the folder of trained models."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from trainer.commands.reading import Histories, print_notes, reads_history
from trainer.dataset.options import Options, Progress
from trainer.history.options import ReadOptions

_DEFAULTS = Options()


def _option(text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


@reads_history
def train(
    history: Histories,
    output: Annotated[Path, _option("The bundle's folder.", "BUNDLE", "--output", "-o")],
    tolerance: Annotated[
        list[str] | None,
        _option(
            'Allowed RMS error: "0.5" in the sensor\'s unit, or "30%" (the default) of its spread.'
            " Repeatable.",
            "[GLOB=]LIMIT",
        ),
    ] = None,
    physical: Annotated[
        str | None, _option("Keep exactly this many instead of meeting a tolerance.", "N|all")
    ] = None,
    keep: Annotated[list[str] | None, _option("Sensors that must stay.", "GLOB")] = None,
    emulate: Annotated[list[str] | None, _option("Sensors that must go.", "GLOB")] = None,
    ignore: Annotated[list[str] | None, _option("Columns to leave out.", "GLOB")] = None,
    no_spares: Annotated[
        bool, typer.Option("--no-spares", help="Keep no sensor only to check another.")
    ] = False,
    method: Annotated[
        str, typer.Option(metavar="refined|paper", help="paper is FAC2T as published.")
    ] = _DEFAULTS.method,
    regressor: Annotated[
        str, typer.Option(metavar="ann|lbfr|svr", help="The kind of model.")
    ] = _DEFAULTS.regressor,
    sheet: Annotated[Path | None, _option("What you know of each sensor.", "SHEET.csv")] = None,
    previous: Annotated[
        Path | None, _option("Retrain this bundle. It needs no dates.", "BUNDLE", "--from")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The same seed gives the same bundle.")
    ] = _DEFAULTS.seed,
    scheduler: Annotated[
        str | None, _option("Spread a fleet's assets over this Dask cluster.", "ADDRESS")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Find the sensors that must stay, and write a bundle that estimates the rest."""
    from edge.bundle import load_bundle
    from trainer import train as pipeline
    from trainer.commands.summary import print_summary, print_warnings
    from trainer.export.folder import REPORT, check_target
    from trainer.fleet.workers import workers_at
    from trainer.history.fleet import read_fleet

    old = load_bundle(previous) if previous else None
    options = Options(
        tolerance=tolerance,
        physical=physical,
        keep=keep,
        emulate=emulate,
        ignore=ignore,
        method=method,
        regressor=regressor,
        previous=old,
        seed=seed,
        spares=not no_spares,
    )
    check_target(output)
    reading = replace(reading.for_bundle(old) if old else reading, sheet=sheet)
    with workers_at(scheduler) as workers:
        progress = _timed_progress()
        training = pipeline.train(
            read_fleet(history, reading, workers.map), options, progress, workers
        )
    training.save(output)
    print_notes(training.notes)
    print_summary(training)
    print(f"\nWrote {output}. Open {output / REPORT} for the evidence.")
    print_warnings(training)


def _timed_progress() -> Progress:
    """Writes each step to standard error, with the seconds since the start."""
    start = time.monotonic()
    return lambda step: print(f"[{time.monotonic() - start:5.1f} s] {step}", file=sys.stderr)
