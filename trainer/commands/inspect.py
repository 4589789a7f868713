"""`softgauge inspect`: say what was read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
    *,
    reading: ReadOptions,
) -> None:
    """Say what a history holds: sensors, units, period, gaps, and what is left out."""
    from trainer.history.export import write_table
    from trainer.history.files.load import find_files
    from trainer.history.read import read_history
    from trainer.history.writing import check_outputs

    check_outputs([output], find_files(histories))
    history = read_history(histories, reading)
    _describe(history)
    if output:
        write_table(history, output)
        print(f"\nWrote {output}")


def _describe(history: "History") -> None:
    from trainer.history.summary import HEADER, overview, sensor_rows

    print(*map(printable, overview(history)), "", sep="\n")
    print_table(HEADER, sensor_rows(history), text_columns=5)
    if history.notes:
        print("\nNotes", *note_lines(history.notes), sep="\n  ")
