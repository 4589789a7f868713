"""Reads and checks the sheet: a table in which the user describes each sensor (`--sheet`).

An empty cell leaves that setting to be inferred.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, get_args

import polars as pl

from edge.errors import InputError, suggestion
from edge.sensor import Kind
from trainer.history.files.load import load_file
from trainer.history.files.workbook import percent_rows
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import clean_name
from trainer.history.parsing.numbers import decimal_marks, parse_number
from trainer.history.raw_table import UNNAMED, RawTable
from trainer.history.table import Choice, Note, Role
from trainer.history.writing import unguard

COLUMNS = ("name", "device", "role", "kind", "unit", "min", "max", "tolerance", "cost")
_CHOICES = {"role": get_args(Role), "kind": get_args(Kind)}
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Entry:
    """One row of the sheet."""

    where: str  # the file and row
    name: str
    device: str = ""
    role: Role = "auto"
    kind: Kind | None = None
    unit: str = ""
    min: float | None = None  # infinite for "none": no bound, not even an inferred one
    max: float | None = None
    tolerance: str | None = None
    cost: float | None = None

    @property
    def choice(self) -> Choice:
        return Choice(self.role, self.tolerance, self.cost)


def read_sheet(path: Path, notes: list[Note]) -> list[Entry]:
    """The rows of the sheet. All mistakes that show without the history are raised together."""
    tables = load_file(path, ReadOptions(), notes, key_column="name")
    table = next((t for t in tables if "name" in map(str.casefold, t.cells.columns)), None)
    if table is None:
        found = [name for each in tables for name in each.cells.columns]
        hint = suggestion("name", found).replace("did you mean", "is it")
        raise InputError(f'{path}: the sheet has no column "name"{hint}')
    table = _known_columns(table, path, notes)
    numeric = table.cells.drop(*COLUMNS[:5], strict=False)
    marks = decimal_marks(replace(table, cells=numeric), None)
    entries, problems = [], []
    for line, row in zip(table.lines, table.cells.iter_rows(named=True), strict=True):
        cells = {
            key: text for key, cell in row.items() if (text := unguard(clean_name(cell or "")))
        }
        where = f"{path}: row {line}"
        try:
            if cells and "name" not in cells:
                raise ValueError("has no name")
            if cells:
                fields = {
                    key: _value(key, text, marks.get(key, ".")) for key, text in cells.items()
                }
                entries.append(Entry(where, **fields))
        except ValueError as error:
            problems.append(f"{where}: {error}")
    devices = {entry.device.casefold(): entry.device for entry in entries[::-1]}
    entries = [replace(entry, device=devices[entry.device.casefold()]) for entry in entries]
    _refuse([*problems, *_contradictions(entries)])
    return entries


def by_sensor_name(entries: list[Entry], names: Collection[str]) -> dict[str, Entry]:
    """The entries by the history's spelling of their names. Refuses unknown and repeated names."""
    folded = {name.casefold(): name for name in names}
    found: dict[str, Entry] = {}
    problems = []
    for entry in entries:
        name = entry.name if entry.name in names else folded.get(entry.name.casefold())
        if name is None:
            hint = suggestion(entry.name, names) or "; `softgauge inspect` lists the names"
            problems.append(f'{entry.where}: no sensor "{entry.name}" in the history{hint}')
        elif name in found:
            problems.append(f'{entry.where}: "{name}" is also in {_row(found[name])}; keep one')
        else:
            found[name] = entry
    _refuse(problems)
    return found


def _known_columns(table: RawTable, path: Path, notes: list[Note]) -> RawTable:
    """The sheet's columns as text, named in lower case. Others are ignored, unless they look
    misspelt.
    """
    kept = {}
    for column in table.cells:
        key = column.name.casefold()
        if key in COLUMNS and key not in kept:
            kept[key] = column.cast(pl.String)
        elif not key.startswith(UNNAMED):
            unused = [
                name for name in COLUMNS if name not in map(str.casefold, table.cells.columns)
            ]
            if hint := suggestion(key, unused):
                raise InputError(f'{path}: unknown column "{column.name}"{hint}')
            notes.append(Note(column.name, "is not a column that a sheet has", "ignored"))
    if "tolerance" in kept and table.worksheet:
        # A workbook keeps 30% as 0.3, which would be a tolerance in the sensor's unit.
        at = [name.casefold() for name in table.cells.columns].index("tolerance")
        shown = percent_rows(path, table.worksheet, table.cells.columns[at])
        kept["tolerance"] = pl.Series(
            [
                shown.get(line, cell)
                for line, cell in zip(table.lines, kept["tolerance"], strict=True)
            ],
            dtype=pl.String,
        )
    return replace(table, cells=pl.DataFrame(kept))


def _value(key: str, text: str, mark: str) -> Any:
    """Parses one cell of the column `key`. Raises ValueError with a message for the user."""
    if key in _CHOICES:
        if text.casefold() not in _CHOICES[key]:
            hint = suggestion(text, _CHOICES[key])
            raise ValueError(f'{key} "{text}" is not one of {", ".join(_CHOICES[key])}{hint}')
        return text.casefold()
    if key in ("name", "device", "unit"):
        return text
    if key in ("min", "max") and text.casefold() == "none":
        return inf if key == "max" else -inf
    bare = re.sub(r"[$€£¥]|\b[A-Z]{3}\b", "", text) if key == "cost" else text
    number, unit = parse_number(bare, mark) or (None, "")
    if key == "tolerance":
        if number is None or not 0 < number < inf:
            raise ValueError(f'tolerance "{text}" is not a number above 0, such as 0.5 or 30%')
        return f"{number:.12g}{'%' * (unit == '%')}"
    if number is None or (key == "cost" and not 0 <= number < inf):
        expected = "a number, 0 or more" if key == "cost" else 'a number or "none"'
        raise ValueError(f'{key} "{text}" is not {expected}')
    return number


def _contradictions(entries: list[Entry]) -> Iterator[str]:
    decided: dict[str, Entry] = {}
    for entry in entries:
        if entry.min is not None and entry.max is not None and entry.min >= entry.max:
            yield f"{entry.where}: min {entry.min:g} is not below max {entry.max:g}"
        if entry.device and entry.role in ("keep", "emulate"):
            first = decided.setdefault(entry.device, entry)
            if first.role != entry.role:
                yield (
                    f'{entry.where}: "{entry.name}" is marked {entry.role}, but "{first.name}" in '
                    f'{_row(first)} is marked {first.role}, and device "{entry.device}" stays or '
                    f'goes as a whole; did you mean "{first.role}" or "auto"?'
                )


def _row(entry: Entry) -> str:
    return entry.where.rpartition(": ")[2]


def _refuse(problems: list[str]) -> None:
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        raise InputError("\n".join(problems[:_PROBLEMS_SHOWN] + [f"and {more} more"] * (more > 0)))
