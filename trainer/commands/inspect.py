"""`softgauge inspect`: shows what is read from a history."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.errors import InputError
from trainer.commands.reading import Histories, note_lines, print_table, printable, reads_history
from trainer.history.options import ReadOptions

if TYPE_CHECKING:
    from trainer.history.fleet import FleetHistory


@reads_history
def inspect(
    histories: Histories,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="TABLE.csv", help="Write the table train would see."
        ),
    ] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(
            metavar="SHEET.csv",
            help="Write guesses about each sensor, to edit. If it exists, check and apply it.",
        ),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Say what a history holds: sensors, units, period, gaps, and what is left out."""
    from trainer.history.export import write_table
    from trainer.history.files.load import find_files
    from trainer.history.fleet import read_fleet
    from trainer.history.guesses import write_guesses
    from trainer.history.writing import check_outputs

    edited = sheet is not None and sheet.is_file() and sheet.stat().st_size > 0
    if sheet and not edited and sheet.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{sheet}: the sheet is written as CSV; give a name that ends in .csv")
    check_outputs([output, sheet], find_files(histories, besides=sheet))
    fleet = read_fleet(histories, replace(reading, sheet=sheet) if edited else reading)
    named = reading.asset_files or len(fleet.assets) > 1
    _describe(fleet, named)
    if output:
        write_table((asset.read() for asset in fleet.assets), output, named)
        print(f"\nWrote {output}")
    if edited:
        print(f"\n{sheet} was checked and applied, not changed. Delete it to get new guesses.")
    elif sheet:
        write_guesses(fleet.shared, sheet, named)
        print(f"\nWrote {sheet}. Correct its guesses, then give it to train with --sheet.")


def _describe(fleet: "FleetHistory", by_asset: bool) -> None:
    from trainer.history.summary import ASSET_HEADER, HEADER, Overview, SensorTable, asset_row

    overview, sensors = Overview(), SensorTable(fleet.shared.sensors, fleet.shared.period)
    assets = []
    for asset in fleet.assets:
        history = asset.read()
        overview.add(history)
        sensors.add(history)
        if by_asset:
            assets.append(asset_row(history))
    print(*map(printable, overview.lines()), "", sep="\n")
    print_table(HEADER, sensors.rows(), text_columns=5)
    if assets:
        print()
        print_table(ASSET_HEADER, assets, text_columns=4)
    if fleet.notes:
        print("\nNotes", *note_lines(fleet.notes), sep="\n  ")
