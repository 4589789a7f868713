"""Splits a table into `Series`: one for each column of readings, asset and set of tags."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE
from trainer.history.columns.non_sensors import bookkeeping_columns
from trainer.history.columns.roles import (
    ColumnRoles,
    bad_rows,
    find_roles,
    is_quality_code,
    quality_of,
    with_one_value_column,
)
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import clean_name, name_key, unit_in
from trainer.history.parsing.numbers import Numbers, decimal_marks, read_columns
from trainer.history.raw_table import UNNAMED, RawTable, sample
from trainer.history.series import Series
from trainer.history.table import MAX_SENSORS, Note, check_limit, counted
from trainer.history.times.assign import TimedTable
from trainer.history.times.zones import resolve_repeated_hour, to_utc
from trainer.history.writing import unguard

_MAX_SERIES = 50 * MAX_SENSORS  # of all assets together


def extract_series(
    timed: TimedTable, options: ReadOptions, zone: str, wanted: set[str], notes: list[Note]
) -> list[Series]:
    """The table's series, with readings of bad quality marked as unavailable.

    `wanted` are names known to be sensors, which are kept even if they hold no numbers.
    """
    timed = replace(timed, table=with_one_value_column(timed.table))
    table, stamps = timed.table, timed.stamps
    times, repeat_shift = to_utc(stamps, zone) if stamps else (None, None)
    roles = find_roles(table, times, options.asset_column, wanted)
    fields = _reading_columns(timed, roles, times, wanted, notes)
    marks = decimal_marks(replace(table, cells=table.cells[list(fields)]), options.decimal)
    bad = {
        name: _bad_quality_rows(table, qualities, notes)
        for name, qualities in fields.items()
        if qualities
    }
    # Home Assistant's exports have this time column, and a row only when a value changes.
    changes_only = any(name_key(name).startswith("lastchanged") for name in timed.time_columns)

    if not fields:
        return []
    needed = table.cells[[*fields, *filter(None, [roles.unit])]]
    needed = needed.rechunk() if roles.tags or roles.asset else needed  # makes selecting rows fast
    found: list[Series] = []
    for asset, tags, rows in _groups(table, roles, notes):
        cells = needed if rows is None else needed[rows]
        at = slice(None) if rows is None else rows
        own_times = np.arange(len(cells)) * (options.period or 1.0) if times is None else times[at]
        own_times = (
            own_times
            if repeat_shift is None
            else resolve_repeated_hour(own_times, repeat_shift[at])
        )
        read = read_columns([_with_units(cells, name, roles) for name in fields], marks)
        for name, numbers in zip(fields, read, strict=True):
            subject = next(iter(tags.values()), name) if roles.value else name
            if (numbers is None or numbers.is_text) and not {subject, name} & wanted:
                notes.append(Note(subject, "holds no numbers", "left out"))
                continue
            numbers = numbers or Numbers(np.full(len(own_times), UNAVAILABLE))
            values = _values(numbers, subject, bad[name][at] if name in bad else None, notes)
            if roles.value and roles.tags:  # in long form, an empty value is a report of no value
                values = np.where(np.isnan(values), UNAVAILABLE, values)
            stated = sample(cells[roles.unit], 1) if roles.unit else ()
            unit = numbers.unit or next(iter(stated), "") or table.units.get(name, "")
            unit = unit or (unit_in(subject) if roles.value else "")
            own = "" if roles.value and tags else name
            wide = not (roles.value and roles.tags)
            found.append(
                Series(own, own_times, values, unit, asset, tags, table.label, wide, changes_only)
            )
    return found


def _reading_columns(
    timed: TimedTable,
    roles: ColumnRoles,
    times: np.ndarray | None,
    wanted: set[str],
    notes: list[Note],
) -> dict[str, tuple[str, ...]]:
    """The columns that may hold readings, each with the quality columns that apply to it."""
    cells = timed.table.cells
    fields = dict.fromkeys(roles.fields, roles.qualities)
    if roles.value:
        used = (*fields, *roles.tags, *roles.qualities, roles.asset)
        beside = (c for c in cells if c.dtype.is_numeric() and c.name not in used)
        problem = f"stands beside the readings in {roles.fields[0]}"
        notes += [Note(c.name, problem, "left out") for c in beside if c.min() != c.max()]
        return fields
    names = set(fields)
    for name in (name for name in roles.fields if name not in wanted):
        if (owner := quality_of(name, names)) and is_quality_code(cells[name]):
            if owner in fields:
                fields[owner] += (name,)
            del fields[name]
        elif name.startswith(UNNAMED) and not len(sample(cells[name], 1000)):
            del fields[name]  # a separator at the end of each line
    others = bookkeeping_columns(timed, [name for name in fields if name not in wanted], times)
    notes += [Note(name, problem, "left out") for name, problem in others.items()]
    return {name: qualities for name, qualities in fields.items() if name not in others}


def _groups(
    table: RawTable, roles: ColumnRoles, notes: list[Note]
) -> Iterator[tuple[str, dict[str, str], np.ndarray | None]]:
    """Each asset and set of tags, with its rows in the order of the file."""
    keys = [*filter(None, [roles.asset]), *roles.tags]
    if not keys:
        yield "main", {}, None
        return
    row = "\0"
    query = table.cells[keys].lazy().with_row_index(row).group_by(keys).agg(row)
    groups = query.collect(engine="in-memory").sort(pl.col(row).list.first())
    check_limit(table.origin, len(groups), _MAX_SERIES, "series")
    for texts, rows in zip(groups[keys].rows(), groups[row], strict=True):
        tags = {key: _tag_text(text) for key, text in zip(keys, texts, strict=True)}
        asset = tags.pop(roles.asset) if roles.asset else "main"
        if not asset or (roles.value and tags and not any(tags.values())):
            problem = f"{counted(len(rows), 'row')} with no {keys[0]}, from {table.where(rows[0])}"
            notes.append(Note("", problem, "left out"))
        # WinCC logs its own events under these tags.
        elif not any(tag.startswith("$RT_") for tag in tags.values()):
            yield asset, tags, rows.to_numpy()


def _tag_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else unguard(clean_name(str(cell)))


def _with_units(cells: pl.DataFrame, name: str, roles: ColumnRoles) -> pl.Series:
    """The column, with each row's unit appended if the unit varies, so that parsing converts it."""
    if roles.unit and roles.value and cells[roles.unit].drop_nulls().n_unique() > 1:
        both = pl.concat_str(name, roles.unit, separator=" ", ignore_nulls=True)
        return cells.select(both).to_series()
    return cells[name]


def _bad_quality_rows(table: RawTable, qualities: tuple[str, ...], notes: list[Note]) -> np.ndarray:
    bad = np.zeros(len(table.cells), bool)
    for quality in qualities:
        rows, marks = bad_rows(table.cells[quality])
        bad |= rows
        if marks:
            problem = f"{counted(rows.sum(), 'row')} marked {_listed(Counter(marks))}"
            notes.append(Note(quality, problem, "read as missing"))
    return bad


def _values(
    numbers: Numbers, subject: str, bad: np.ndarray | None, notes: list[Note]
) -> np.ndarray:
    if numbers.words:
        problem = f"{_listed(numbers.words)} in {counted(numbers.words.total(), 'cell')}"
        notes.append(Note(subject, problem, "read as missing"))
    return numbers.values if bad is None else np.where(bad, UNAVAILABLE, numbers.values)


def _listed(texts: Counter[str]) -> str:
    """The three commonest texts, quoted."""
    commonest = sorted(texts, key=lambda text: (-texts[text], text))
    return ", ".join(f'"{text[:30]}"' for text in commonest[:3]) + " and more" * (len(texts) > 3)
