"""The series of one table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE
from trainer.history.files.layout import UNNAMED
from trainer.history.files.raw import RawTable, sample
from trainer.history.form import Form, find_form, joined
from trainer.history.limits import MAX_SENSORS, check_limit
from trainer.history.names import clean_name, unit_in
from trainer.history.numbers import Numbers, decimal_marks, read_columns
from trainer.history.options import ReadOptions
from trainer.history.quality import bad_rows, is_quality_code, quality_of
from trainer.history.row_numbers import bookkeeping
from trainer.history.series import Series
from trainer.history.table import Note, counted
from trainer.history.times.blocks import holds_times
from trainer.history.times.dates import Stamps
from trainer.history.times.timing import TimedTable
from trainer.history.times.zones import to_utc
from trainer.history.writing import unguard

_MAX_SERIES = 50 * MAX_SENSORS  # of all assets together


def extract(
    timed: TimedTable, options: ReadOptions, zone: str, wanted: set[str], notes: list[Note]
) -> list[Series]:
    """`wanted` are names that are known to be sensors."""
    table, stamps = timed.table, timed.stamps
    times = None if stamps is None else stamps.wall - np.nan_to_num(stamps.offset)
    form = find_form(table, times, options.asset_column, wanted)
    fields = _measurements(table, form, times, wanted, notes)
    marks = decimal_marks(replace(table, cells=table.cells[list(fields)]), options.decimal)
    bad = {name: _bad(table, quality, notes) for name, quality in fields.items() if quality}
    changes_only = any(joined(name).startswith("lastchanged") for name in timed.time_columns)

    if not fields:
        return []
    needed = table.cells[[*fields, *filter(None, [form.unit])]]
    found: list[Series] = []
    for asset, tags, rows in _groups(table, form, notes):
        cells = needed if rows is None else needed[rows]
        at = slice(None) if rows is None else rows
        if stamps is None:
            clock = np.arange(len(cells)) * (options.period or 1.0)
        else:
            clock = to_utc(Stamps(stamps.wall[at], stamps.offset[at]), zone)
        read = read_columns([_with_units(cells, name, form) for name in fields], marks)
        for name, numbers in zip(fields, read, strict=True):
            subject = next(iter(tags.values()), name) if form.value else name
            if (numbers is None or numbers.is_text) and not {subject, name} & wanted:
                notes.append(Note(subject, "holds no numbers", "left out"))
                continue
            numbers = numbers or Numbers(np.full(len(clock), UNAVAILABLE))
            values = _values(numbers, subject, bad[name][at] if name in bad else None, notes)
            if form.value and form.tags:  # a row that says nothing else says "no value"
                values = np.where(np.isnan(values), UNAVAILABLE, values)
            stated = sample(cells[form.unit], 1) if form.unit else ()
            unit = numbers.unit or next(iter(stated), "") or table.units.get(name, "")
            unit = unit or (unit_in(subject) if form.value else "")
            own = "" if form.value and tags else name
            wide = not (form.value and form.tags)
            found.append(
                Series(own, clock, values, unit, asset, tags, table.label, wide, changes_only)
            )
    return found


def _measurements(
    table: RawTable, form: Form, times: np.ndarray | None, wanted: set[str], notes: list[Note]
) -> dict[str, str | None]:
    """The columns that may hold readings, each with the column of its quality if it has one."""
    fields: dict[str, str | None] = dict.fromkeys(form.fields, form.quality)
    names = set(form.fields)
    for name in form.fields:
        column = table.cells[name]
        if name in wanted or form.value:
            continue
        if (owner := quality_of(name, names)) and is_quality_code(column):
            if owner in fields:
                fields[owner] = name
        elif name.startswith(UNNAMED) and not len(sample(column, 1000)):
            pass  # a separator at the end of each line
        elif holds_times(column):
            notes.append(Note(name, "holds times", "left out"))
        elif problem := bookkeeping(column, times, table.units.get(name, "")):
            notes.append(Note(name, problem, "left out"))
        else:
            continue
        del fields[name]
    return fields


def _groups(
    table: RawTable, form: Form, notes: list[Note]
) -> Iterator[tuple[str, dict[str, str], np.ndarray | None]]:
    """Each asset and set of tags, with its rows in the order of the file."""
    keys = [*filter(None, [form.asset]), *form.tags]
    if not keys:
        yield "main", {}, None
        return
    row = "\0"
    groups = table.cells[keys].with_row_index(row).group_by(keys).agg(row)
    groups = groups.sort(pl.col(row).list.first())
    check_limit(table.origin, len(groups), _MAX_SERIES, "series")
    for texts, rows in zip(groups[keys].rows(), groups[row], strict=True):
        tags = {key: _tag_text(text) for key, text in zip(keys, texts, strict=True)}
        asset = tags.pop(form.asset) if form.asset else "main"
        if not asset or (form.value and tags and not any(tags.values())):
            problem = f"{counted(len(rows), 'row')} with no {keys[0]}, from {table.where(rows[0])}"
            notes.append(Note("", problem, "left out"))
        elif not any(tag.startswith("$RT_") for tag in tags.values()):  # WinCC's own remarks
            yield asset, tags, rows.to_numpy()


def _tag_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else unguard(clean_name(str(cell)))


def _with_units(cells: pl.DataFrame, name: str, form: Form) -> pl.Series:
    """A unit that changes along a series goes into its cells, to be converted with them."""
    if form.unit and form.value and cells[form.unit].drop_nulls().n_unique() > 1:
        both = pl.concat_str(name, form.unit, separator=" ", ignore_nulls=True)
        return cells.select(both).to_series()
    return cells[name]


def _bad(table: RawTable, quality: str, notes: list[Note]) -> np.ndarray:
    rows, marks = bad_rows(table.cells[quality])
    if marks:
        problem = f"{counted(rows.sum(), 'row')} marked {_listed(Counter(marks))}"
        notes.append(Note(quality, problem, "read as missing"))
    return rows


def _values(
    numbers: Numbers, subject: str, bad: np.ndarray | None, notes: list[Note]
) -> np.ndarray:
    if numbers.words:
        problem = f"{_listed(numbers.words)} in {counted(numbers.words.total(), 'cell')}"
        notes.append(Note(subject, problem, "read as missing"))
    return numbers.values if bad is None else np.where(bad, UNAVAILABLE, numbers.values)


def _listed(texts: Counter[str]) -> str:
    commonest = sorted(texts, key=lambda text: (-texts[text], text))
    return ", ".join(f'"{text[:30]}"' for text in commonest[:3]) + " and more" * (len(texts) > 3)
