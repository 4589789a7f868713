"""Splits a table into `Series`: one for each column of readings, asset and set of tags."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE
from edge.spreadsheets import unguard
from trainer.history.columns.non_sensors import bookkeeping_columns
from trainer.history.columns.quality import bad_rows, is_quality
from trainer.history.columns.roles import ColumnRoles, find_roles, with_one_value_column
from trainer.history.conservation import Omission, Part
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import clean_name, name_key, unit_in, unit_ratio
from trainer.history.parsing.numbers import Numbers, decimal_marks, read_columns
from trainer.history.raw_table import UNNAMED, RawTable, filled
from trainer.history.series import Series, in_parallel
from trainer.history.table import MAX_SENSORS, Note, check_limit, counted
from trainer.history.times.assign import TimedTable
from trainer.history.times.zones import resolve_repeated_hour, to_utc

_MAX_SERIES = 50 * MAX_SENSORS  # of all assets together

_Group = tuple[str, dict[str, str], pl.DataFrame]  # an asset and tags, and their rows
# Names of columns that are added for grouping. No name in a file holds a NUL.
_TIME, _SHIFT, _BAD, _TAG, _ROW = "\0time", "\0shift", "\0bad ", "\0tag ", "\0row"


def extract_series(
    timed: TimedTable, options: ReadOptions, zone: str, wanted: set[str], notes: list[Note]
) -> list[Series]:
    """The table's series, with readings of bad quality marked as unavailable.

    `wanted` are names known to be sensors, which are kept even if they hold no numbers.
    """
    table = with_one_value_column(timed.table, notes)
    times, repeat_shift = to_utc(timed.stamps, zone) if timed.stamps else (None, None)
    roles = find_roles(table, times, options, wanted, notes)
    table = _without_other_columns(replace(timed, table=table), roles, times, wanted, notes)
    fields = [name for name in roles.fields if name in table.cells.columns]
    if not fields:
        notes.append(table.omission("has no column of readings"))
        return []
    bad = _bad_quality_rows(table, roles, options, notes)
    arrays = {_TIME: times, _SHIFT: repeat_shift, **{_BAD + name: bad[name] for name in bad}}
    needed = [table.cells[name] for name in (*fields, *filter(None, [roles.unit]))]
    needed += [pl.Series(name, array) for name, array in arrays.items() if array is not None]
    marks = decimal_marks(replace(table, cells=table.cells[fields]), options.decimal)
    reader = _GroupReader(replace(timed, table=table), roles, fields, marks, wanted, options.period)
    results = in_parallel(reader.read, _groups(table, roles, needed, notes), len(table.lines))
    notes += [note for _, own_notes in results for note in own_notes]
    return [series for found, _ in results for series in found]


@dataclass(frozen=True)
class _GroupReader:
    """Turns one group of a table's rows into a series for each of `fields`."""

    timed: TimedTable
    roles: ColumnRoles
    fields: list[str]
    marks: dict[str, str]  # the decimal mark of each field
    wanted: set[str]
    period: float | None

    def read(self, group: _Group) -> tuple[list[Series], list[Note]]:
        """The notes are returned, so that their order does not depend on threads."""
        asset, tags, cells = group
        table, roles, time_columns = self.timed.table, self.roles, self.timed.time_columns
        times = self._times(cells)
        is_long = roles.is_long and bool(roles.tags)
        wide = not (is_long or table.topic)
        # Home Assistant's exports have this time column, and a row only when a value changes.
        changes_only = any(name_key(name).startswith("lastchanged") for name in time_columns)
        shared = (*time_columns, *set(table.cells.columns).difference(self.fields))
        found, notes, key = list[Series](), list[Note](), object()
        read = read_columns([cells[name] for name in self.fields], self.marks)
        for name, numbers in zip(self.fields, read, strict=True):
            part = Part(table.extent, (name, *shared), key, len(cells))
            named_by_tags = bool(tags) and name == roles.value and not wide
            own = "" if named_by_tags else table.sensor_names.get(name, name)
            subject = own or next(iter(tags.values()))
            if table.topic and numbers and np.isnan(numbers.values).all():
                notes.append(Omission("", "", "left out", part))  # a key of other topics
                continue
            if (numbers is None or numbers.is_text) and not {subject, name} & self.wanted:
                notes.append(Omission(subject, "holds no numbers", "left out", part))
                continue
            numbers = numbers or Numbers(np.full(len(times), UNAVAILABLE))
            if roles.unit and name == roles.value:
                numbers = _in_one_unit(numbers, cells[roles.unit], subject, notes)
            rejected = [cells[_BAD + quality].to_numpy() for quality in roles.fields[name]]
            values = _values(numbers, subject, rejected, notes)
            if is_long:  # an empty value is then a report of no value
                values[np.isnan(values)] = UNAVAILABLE
            unit = numbers.unit or table.units.get(name) or ("" if own else unit_in(subject))
            found.append(
                Series(own, times, values, unit, asset, tags, table.label, wide, changes_only, part)
            )
        return found, notes

    def _times(self, cells: pl.DataFrame) -> np.ndarray:
        if _TIME not in cells:
            return np.arange(len(cells)) * (self.period or 1.0)
        times = cells[_TIME].to_numpy(writable=True)
        return resolve_repeated_hour(times, cells[_SHIFT].to_numpy()) if _SHIFT in cells else times


def _without_other_columns(
    timed: TimedTable,
    roles: ColumnRoles,
    times: np.ndarray | None,
    wanted: set[str],
    notes: list[Note],
) -> RawTable:
    """Leaves out the columns that have no role, and those that are a logger's bookkeeping."""
    cells = timed.table.cells
    qualities = [name for each in roles.fields.values() for name in each]
    used = {*roles.fields, *roles.tags, *qualities, roles.asset, roles.unit}
    beside = f"stands beside the readings in {roles.value}"
    problems = {name: beside for name in cells.columns if name not in used}
    if not roles.is_long:
        problems |= bookkeeping_columns(timed, [n for n in roles.fields if n not in wanted], times)
    for name in {*roles.fields, *problems} - wanted:
        if name.startswith(UNNAMED) and not filled(cells[name]).any():
            problems[name] = ""  # a separator at the end of each line
    return timed.table.without_columns(problems, notes)


def _groups(
    table: RawTable, roles: ColumnRoles, columns: list[pl.Series], notes: list[Note]
) -> Iterator[_Group]:
    """Each asset and set of tags, with its rows of `columns` in the order of the file."""
    keys = [*filter(None, [roles.asset]), *roles.tags]
    if not keys:
        yield "main", {}, pl.DataFrame(columns)
        return
    # Grouping by the codes of categories is faster than by text.
    labels = pl.DataFrame({f"{_TAG}{at}": table.cells[key] for at, key in enumerate(keys)})
    coded = labels.lazy().with_columns(
        pl.col(pl.String).cast(pl.Categorical(pl.Categories.random()))
    )
    labels = coded.collect(engine="streaming")
    rows = pl.DataFrame([*labels, *columns]).with_row_index(_ROW).lazy()
    lists = [pl.nth(1 + len(keys) + at) for at in range(len(columns))]
    query = rows.group_by(labels.columns).agg(pl.col(_ROW).first(), *lists)
    groups = query.collect(engine="in-memory").sort(_ROW)
    check_limit(table.origin, len(groups), _MAX_SERIES, "series")
    found = groups.get_columns()[len(keys) + 1 :]
    for at, (*texts, first) in enumerate(groups[:, : len(keys) + 1].rows()):
        cells = pl.DataFrame({column.name: column[at] for column in found})
        tags = {key: tag_text(text) for key, text in zip(keys, texts, strict=True)}
        asset = tags.pop(roles.asset) if roles.asset else "main"
        if table.topic:  # other topics' messages may have other tags
            tags = {key: text for key, text in tags.items() if text}
        if not asset or (roles.is_long and tags and not any(tags.values())):
            notes.append(table.row_omission(first, len(cells), f"with no {keys[0]}"))
        elif event := next((tag for tag in tags.values() if tag.startswith("$RT_")), None):
            notes.append(table.row_omission(first, len(cells), f"of WinCC's event {event}"))
        else:
            yield asset, tags, cells


def tag_text(cell: object) -> str:
    """A cell of a tag or asset column as part of a name."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else unguard(clean_name(str(cell)))


def _in_one_unit(numbers: Numbers, units: pl.Series, subject: str, notes: list[Note]) -> Numbers:
    """Converts readings to their commonest unit. Those that cannot be converted are missing."""
    units = units.cast(pl.String).alias("unit")
    counts = units.drop_nulls().value_counts().sort("count", "unit", descending=[True, False])
    stated = [(unit, count) for unit, count in counts.rows() if unit.strip()]
    if not stated:
        return numbers
    target, values = stated[0][0].strip(), numbers.values
    for unit, count in stated[1:]:
        ratio, rows = unit_ratio(unit.strip(), target), units.eq_missing(unit).to_numpy()
        values[rows] = values[rows] * ratio if ratio else UNAVAILABLE
        if ratio != 1:
            action = f"converted to {target}" if ratio else f"read as missing, not being {target}"
            notes.append(Note(subject, f"{counted(count, 'reading')} in {unit}", action))
    return replace(numbers, unit=numbers.unit or target)


def _bad_quality_rows(
    table: RawTable, roles: ColumnRoles, options: ReadOptions, notes: list[Note]
) -> dict[str, np.ndarray]:
    """For each quality column, a mask of the rows that it marks as bad."""
    bad = {}
    for name in dict.fromkeys(name for each in roles.fields.values() for name in each):
        column = table.cells[name]
        bad[name], marks = bad_rows(column, name == options.quality_column or is_quality(column))
        if marks:
            problem = f"{counted(bad[name].sum(), 'row')} marked {_listed(Counter(marks))}"
            notes.append(Note(name, problem, "read as missing"))
        else:
            notes.append(Note(name, "is a quality that marks nothing bad", "not read as a sensor"))
    return bad


def _values(numbers: Numbers, subject: str, bad: list[np.ndarray], notes: list[Note]) -> np.ndarray:
    if numbers.words:
        problem = f"{_listed(numbers.words)} in {counted(numbers.words.total(), 'cell')}"
        notes.append(Note(subject, problem, "read as missing"))
    if numbers.states:
        pairs = ", ".join(f"{word}: {value:g}" for word, value in sorted(numbers.states.items()))
        action = f"read as numbers; give the gateway `words: {{{pairs}}}` for it"
        notes.append(Note(subject, "holds states as words", action))
    for rows in bad:
        numbers.values[rows] = UNAVAILABLE
    return numbers.values


def _listed(texts: Counter[str]) -> str:
    """The three commonest texts, quoted."""
    commonest = sorted(texts, key=lambda text: (-texts[text], text))
    return ", ".join(f'"{text[:30]}"' for text in commonest[:3]) + " and more" * (len(texts) > 3)
