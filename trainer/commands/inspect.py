"""`softgauge inspect`: shows what is read from a history."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.errors import InputError
from trainer.commands.reading import Histories, note_lines, print_table, printable, reads_history
from trainer.history.options import ReadOptions

if TYPE_CHECKING:
    from trainer.history.table import History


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
    from trainer.history.guesses import write_guesses
    from trainer.history.read import read_history
    from trainer.history.writing import check_outputs

    edited = sheet is not None and sheet.is_file() and sheet.stat().st_size > 0
    if sheet and not edited and sheet.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{sheet}: the sheet is written as CSV; give a name that ends in .csv")
    check_outputs([output, sheet], find_files(histories, besides=sheet))
    history = read_history(histories, replace(reading, sheet=sheet) if edited else reading)
    _describe(history)
    if output:
        write_table(history, output)
        print(f"\nWrote {output}")
    if edited:
        print(f"\n{sheet} was checked and applied, not changed. Delete it to get new guesses.")
    elif sheet:
        write_guesses(history, sheet)
        print(f"\nWrote {sheet}. Correct its guesses, then give it to train with --sheet.")


def _describe(history: "History") -> None:
    from trainer.history.summary import HEADER, overview, sensor_rows

    print(*map(printable, overview(history)), "", sep="\n")
    print_table(HEADER, sensor_rows(history), text_columns=5)
    if history.notes:
        print("\nNotes", *note_lines(history.notes), sep="\n  ")
