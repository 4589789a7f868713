"""Softgauge's own estimates, which end up in a user's history and must never be learnt as truth."""

import re
from dataclasses import replace

import polars as pl

from trainer.history.files.raw import RawTable, filled
from trainer.history.series import Series
from trainer.history.table import Note

_PUBLISHED = re.compile(r"(.*[._])?values([._])(.+)")
_OWN_NAME = re.compile(r"(?i)(?<![a-z])softgauge(?![a-z])")
_PROBLEM = "holds Softgauge's own estimates"


def without_estimates(table: RawTable, notes: list[Note]) -> RawTable:
    """What `replay` wrote or the gateway published, reduced to what was measured."""
    names = set(table.cells.columns)
    sensors = [name for name in table.cells.columns if {f"{name}.low", f"{name}.high"} <= names]
    # A day's lowest and highest reading may be named alike, but then no such column is empty.
    if "monitor.score" in names or any(
        f"{name}.quality" in names or not filled(table.cells[f"{name}.low"]).any()
        for name in sensors
    ):
        bands = {name: (name, f"{name}.low") for name in sensors}
        own = {f"{name}.{part}" for name in sensors for part in ("low", "high", "quality")}
        own |= {name for name in names if name.startswith("monitor.")}
        return _measured(table, bands, own, notes)

    found = list(filter(None, map(_PUBLISHED.fullmatch, table.cells.columns)))
    prefix, dot = (found[0][1] or "", found[0][2]) if found else ("", "")
    if any(name.startswith(f"{prefix}bands{dot}") for name in names) or (
        found and f"{prefix}score" in names
    ):
        bands = {match[0]: (match[3], f"{prefix}bands{dot}{match[3]}") for match in found}
        rest = re.compile(rf"{re.escape(prefix)}(bands|qualit|score$|substituted)")
        return _measured(table, bands, set(filter(rest.match, names)), notes)
    return table


def without_own_entities(pieces: list[Series], notes: list[Note]) -> list[Series]:
    """The gateway's topics and its Home Assistant entities all carry the word "softgauge"."""
    kept = []
    for piece in pieces:
        texts = [piece.name] if piece.wide else [piece.name, *piece.tags.values()]
        if any(map(_OWN_NAME.search, texts)):
            notes.append(
                Note(piece.name or next(filter(_OWN_NAME.search, texts)), _PROBLEM, "left out")
            )
        else:
            kept.append(piece)
    return kept


def _measured(
    table: RawTable, bands: dict[str, tuple[str, str]], own: set[str], notes: list[Note]
) -> RawTable:
    """`bands` gives each column's sensor, and the column that is filled beside an estimate."""
    columns = []
    for column in table.without(*own).cells:
        name, band = bands.get(column.name, (column.name, ""))
        if band in table.cells.columns and (estimated := filled(table.cells[band])).any():
            notes.append(Note(name, _PROBLEM, "read as missing"))
            column = column.clone().scatter(estimated.arg_true(), None)
        columns.append(column.alias(name))
    return replace(table, cells=pl.DataFrame({column.name: column for column in columns}))
