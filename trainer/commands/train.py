"""`softgauge train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from edge.errors import InputError
from trainer.commands.reading import Histories, print_notes, reads_history
from trainer.dataset.options import Method, Options, Regressor
from trainer.history.options import ReadOptions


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
    method: Annotated[Method, typer.Option(help="paper is FAC2T as published.")] = Options.method,
    regressor: Annotated[Regressor, typer.Option(help="The kind of model.")] = Options.regressor,
    sheet: Annotated[Path | None, _option("What you know of each sensor.", "SHEET.csv")] = None,
    previous: Annotated[
        Path | None, _option("Retrain for this bundle's physical sensors.", "BUNDLE", "--from")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="One seed, one bundle.")] = 0,
    *,
    reading: ReadOptions,
) -> None:
    """Find the sensors that must stay, and write a bundle that estimates the rest."""
    from edge.bundle import load_bundle
    from trainer import train as training
    from trainer.commands.summary import print_summary
    from trainer.export.folder import REPORT, check_target, write_bundle
    from trainer.history.read import read_history
    from trainer.progress import on_terminal

    old = load_bundle(previous) if previous else None
    options = Options(
        tolerance=tuple(tolerance or ()),
        physical=_count(physical),
        keep=tuple(keep or ()),
        emulate=tuple(emulate or ()),
        ignore=tuple(ignore or ()),
        method=method,
        regressor=regressor,
        previous=old,
        seed=seed,
    )
    check_target(output)
    reading = replace(reading.for_bundle(old) if old else reading, sheet=sheet)
    outcome = training.train(read_history(history, reading), options, on_terminal())
    write_bundle(outcome, output)
    print_notes(outcome.notes)
    print_summary(outcome)
    print(f"\nWrote {output}. Open {output / REPORT} for the evidence.")


def _count(text: str | None) -> int | Literal["all"] | None:
    if text is None:
        return None
    if text.lower() == "all":
        return "all"
    if not text.isdecimal():
        raise InputError(f'--physical "{text}": give a whole number of sensors, or "all"')
    return int(text)
