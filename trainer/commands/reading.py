"""What `inspect`, `train` and `replay` share: the options for reading, and plain-text output."""

import functools
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edge.errors import InputError
from trainer.history.options import ReadOptions

if TYPE_CHECKING:
    from trainer.history.table import Note

Histories = Annotated[
    list[Path],
    typer.Argument(metavar="HISTORY", help="CSV, Excel, Parquet or JSON Lines files, or folders."),
]
_SUBJECTS_SHOWN = 8


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Reading the history")


def _read_options(
    timezone: Annotated[
        str | None,
        _option(
            "ZONE", "Zone of times that name none. By default this machine's, or the bundle's."
        ),
    ] = None,
    period: Annotated[
        str | None, _option("TIME", "Time between frames, such as 30s or 5min.")
    ] = None,
    header_rows: Annotated[
        str | None, _option("ROWS|none", "The rows that hold the names, such as 3 or 2-4.")
    ] = None,
    time_column: Annotated[
        str | None, _option("NAME", "The column that holds the time, if another is picked.")
    ] = None,
    time_format: Annotated[
        str | None, _option("FORMAT", 'How times are written, such as "%d.%m.%Y %H:%M".')
    ] = None,
    name_column: Annotated[
        list[str] | None, _option("NAME", "The column that names each row's sensor. Repeatable.")
    ] = None,
    value_column: Annotated[
        str | None, _option("NAME", "The column of readings, where each row is one reading.")
    ] = None,
    unit_column: Annotated[str | None, _option("NAME", "The column of each row's unit.")] = None,
    quality_column: Annotated[
        str | None, _option("NAME", "The column that marks each row as good or bad.")
    ] = None,
    asset_column: Annotated[
        str | None,
        _option("NAME", "The column that names the machine, in a fleet of like machines."),
    ] = None,
    asset_files: Annotated[
        bool, _option("", "Each file, or subfolder, is one machine of a fleet.", "--asset-files")
    ] = False,
    dates: Annotated[
        str | None, _option("dmy|mdy|ymd", "Whether the day or the month comes first.")
    ] = None,
    decimal: Annotated[str | None, _option(".|,", "The decimal mark.")] = None,
    encoding: Annotated[str | None, _option("NAME", "Of text files, such as cp1250.")] = None,
    missing: Annotated[
        list[str] | None,
        _option(
            "NUMBER|none",
            'A number that stands for no reading. Repeatable. "none": do not recognise the usual '
            "ones, such as -9999.",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        _option(
            "[ASSET=]FROM..TO", "Leave out a period, such as 2024-03-01..2024-03-04. Repeatable."
        ),
    ] = None,
) -> ReadOptions:
    try:
        return ReadOptions(
            timezone=timezone,
            period=period,
            header_rows=header_rows,
            time_column=time_column,
            time_format=time_format,
            name_column=name_column,
            value_column=value_column,
            unit_column=unit_column,
            quality_column=quality_column,
            asset_column=asset_column,
            asset_files=asset_files,
            dates=dates,
            decimal=decimal,
            encoding=encoding,
            missing=missing,
            exclude=exclude,
        )
    except InputError as error:
        # The message starts with the argument's name, which here is an option.
        argument, _, problem = str(error).partition(":")
        raise InputError(f"--{argument.replace('_', '-')}:{problem}") from None


def reads_history(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command: its parameter `reading: ReadOptions` becomes the shared options.

    Typer builds options from a function's signature, so the signature is replaced.
    """
    shared = inspect.signature(_read_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        reading = _read_options(**{name: values.pop(name) for name in shared})
        command(**values, reading=reading)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options


def note_lines(notes: Iterable["Note"], shown: int | None = None) -> list[str]:
    """One line for all notes with the same text, naming at most `shown` of their subjects."""
    subjects: dict[str, list[str]] = defaultdict(list)
    for note in dict.fromkeys(notes):
        subjects[f"{note.problem}; {note.action}"].append(note.subject)
    lines = []
    for text, names in subjects.items():
        more = f" and {len(names) - shown} more" if shown and len(names) > shown else ""
        lead = ", ".join(filter(None, names[:shown])) + more
        text = text.removeprefix("is ") if len(names) > 1 else text
        lines.append(printable(f"{lead}: {text}" if lead else text))
    return lines


def print_notes(notes: Iterable["Note"]) -> None:
    for line in note_lines(notes, _SUBJECTS_SHOWN):
        print(f"note: {line}", file=sys.stderr)


def printable(text: str) -> str:
    """Replaces control characters, so that a name from a file cannot send terminal escapes."""
    return "".join(c if c.isprintable() else " " for c in text)


def print_table(header: list[str], rows: list[list[str]], text_columns: int) -> None:
    """Prints unwrapped, so that it can be searched. Columns after `text_columns` align right."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if at < text_columns else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        print("  ".join(cells).rstrip())
