"""Reads and checks the sheet: a table in which the user describes each sensor (`--sheet`).

An empty cell leaves that setting to be inferred. In a fleet, a row that names an `asset` applies
to that machine alone, and its empty cells are taken from the sensor's row for all assets.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any, get_args

import polars as pl

from edge.errors import InputError, suggestion
from edge.sensor import Kind
from edge.spreadsheets import unguard
from trainer.history.files.load import load_file
from trainer.history.files.workbook import percent_rows
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import clean_name
from trainer.history.parsing.numbers import decimal_marks, parse_number
from trainer.history.raw_table import UNNAMED, RawTable
from trainer.history.table import Choice, Note, Role

COLUMNS = ("name", "device", "role", "kind", "unit", "min", "max", "tolerance", "cost")
_BY_ASSET = ("role", "tolerance", "cost")  # the other columns describe the sensor in every asset
_KNOWN = (*COLUMNS, "asset")
_CHOICES = {"role": get_args(Role), "kind": get_args(Kind)}
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Entry:
    """What the sheet says about one sensor."""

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
    by_asset: dict[str, "Entry"] = field(default_factory=dict)  # for assets with a row of their own

    @property
    def choice(self) -> Choice:
        return Choice(self.role, self.tolerance, self.cost)

    def choice_in(self, asset: str) -> Choice:
        return self.by_asset.get(asset, self).choice


def read_sheet(path: Path, notes: list[Note]) -> list[Entry]:
    """The sheet's entries. All mistakes that show without the history are raised together."""
    tables = load_file(path, ReadOptions(), notes, key_column="name")
    table = next((t for t in tables if "name" in map(str.casefold, t.cells.columns)), None)
    if table is None:
        found = [name for each in tables for name in each.cells.columns]
        hint = suggestion("name", found).replace("did you mean", "is it")
        raise InputError(f'{path}: the sheet has no column "name"{hint}')
    table = _known_columns(table, path, notes)
    numeric = table.cells.drop(*COLUMNS[:5], "asset", strict=False)
    marks = decimal_marks(replace(table, cells=numeric), None)
    rows, problems = [], []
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
                rows.append({"where": where, **fields})
        except ValueError as error:
            problems.append(f"{where}: {error}")
    with_device = [row for row in rows if "device" in row]
    devices = {row["device"].casefold(): row["device"] for row in with_device[::-1]}
    for row in with_device:
        row["device"] = devices[row["device"].casefold()]
    entries = _entries(rows, problems)
    for asset in dict.fromkeys(["", *(asset for entry in entries for asset in entry.by_asset)]):
        problems += _contradictions([entry.by_asset.get(asset, entry) for entry in entries])
    _refuse(list(dict.fromkeys(problems)))
    return entries


def _entries(rows: list[dict[str, Any]], problems: list[str]) -> list[Entry]:
    """An entry for each sensor, with the rows of single assets in its `by_asset`."""
    entries = [Entry(**row) for row in rows if "asset" not in row]
    for row in (row for row in rows if "asset" in row):
        asset, where, name = row.pop("asset"), row["where"], row["name"]
        alike = [at for at, e in enumerate(entries) if e.name.casefold() == name.casefold()]
        if not alike:
            alike = [len(entries)]
            entries.append(Entry(where, name))
        at = next((at for at in alike if entries[at].name == name), alike[0])
        entry = entries[at]
        for key in (key for key in COLUMNS[1:] if key in row and key not in _BY_ASSET):
            if getattr(entry, key) not in (None, "", row[key]):
                problems.append(
                    f'{where}: the {key} of "{name}" is {getattr(entry, key)} in another row; only '
                    "role, tolerance and cost can differ by asset"
                )
            else:
                entry = replace(entry, **{key: row[key]})
        if asset in entry.by_asset:
            problems.append(_repeated(where, f'"{name}" of "{asset}"', entry.by_asset[asset]))
        own = {key: row[key] for key in _BY_ASSET if key in row}
        entry.by_asset[asset] = replace(entry, where=where, by_asset={}, **own)
        entries[at] = entry
    for entry in entries:
        entry.by_asset.update(
            {a: replace(e, device=entry.device) for a, e in entry.by_asset.items()}
        )
    return entries


def check_assets(entries: list[Entry], assets: Collection[str]) -> None:
    """Refuses rows that name an asset which the history does not have."""
    known = set(assets)
    _refuse(
        [
            f"{own.where}: {no_such_asset(asset, assets)}"
            for entry in entries
            for asset, own in entry.by_asset.items()
            if asset not in known
        ]
    )


def no_such_asset(name: str, assets: Collection[str]) -> str:
    """The message for a mistaken name of an asset."""
    hint = suggestion(name, assets) or "; `softgauge inspect` lists the names"
    if list(assets) == ["main"]:
        hint = ", which is of one plant; for a fleet, give --asset-column or --asset-files"
    return f'no asset "{name}" in the history{hint}'


def choices_by_asset(sheet: dict[str, Entry]) -> dict[str, dict[str, Choice]]:
    """The value of `History.asset_choices`."""
    found: dict[str, dict[str, Choice]] = {}
    for name, entry in sheet.items():
        for asset, own in entry.by_asset.items():
            found.setdefault(asset, {})[name] = own.choice
    return found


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
            problems.append(_repeated(entry.where, f'"{name}"', found[name]))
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
        if key in _KNOWN and key not in kept:
            kept[key] = column.cast(pl.String)
        elif not key.startswith(UNNAMED):
            unused = [name for name in _KNOWN if name not in map(str.casefold, table.cells.columns)]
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
    if key in ("name", "asset", "device", "unit"):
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


def _repeated(where: str, what: str, first: Entry) -> str:
    return f"{where}: {what} is also in {_row(first)}; keep one"


def _row(entry: Entry) -> str:
    return entry.where.rpartition(": ")[2]


def _refuse(problems: list[str]) -> None:
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        raise InputError("\n".join(problems[:_PROBLEMS_SHOWN] + [f"and {more} more"] * (more > 0)))
