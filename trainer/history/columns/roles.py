"""Decides the role of each column: readings, tag, asset, unit or quality.

A tag is a column whose labels say which sensor a row belongs to. Rows are grouped by their tags,
and each group gives one series for each column of readings. A wide table has no tags. The simplest
long table has one tag and one column of readings.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edge.errors import InputError, suggestion
from trainer.history.columns.quality import is_quality, may_be_quality, quality_owners
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import name_key, word_set, words
from trainer.history.parsing.numbers import is_whole, plain_numbers, read_numbers
from trainer.history.raw_table import UNNAMED, RawTable, sample
from trainer.history.table import Note
from trainer.history.times.detect import holds_times

# Names of columns that identify a sensor, in lower case without punctuation, best first.
SENSOR_TAGS = words(
    "entityid statisticid tagname tag tagid varname sensor sensorname sensorid field variable "
    "metric metricname series seriesname signal point pointname datapoint parameter key item "
    "itemname channel name measurement messstelle quantity type topic "
    "param parametername paramname pollutant species analyte characteristicname"
)
_HOME_ASSISTANT_TAGS = 2  # the first of those, which imply long form whatever else is in the table
_PLACES = word_set(
    "device node station site location position room zone area host machine unit line logger "
    "probe meter mac serial model source building floor id sensor channel tag point mote gerät raum"
)
_TAG_FILLERS = word_set("name no nr number code address tags")
_VALUES = word_set(
    "value varvalue tagvalue val reading wert messwert valor valeur payload floatvalue"
)
_AMBIGUOUS_VALUES = ("state", "v", "data", "measurement", "mean")
_UNITS = word_set(
    "unit units uom unitofmeasure unitsofmeasure einheit unité unidad engunits "
    "unitofmeasurement attributesunitofmeasurement"
)
_ASSETS = word_set("asset assetid assetname machine machineid")
_SAMPLE_ROWS = 100_000  # from the middle of a table, on which tags are tested
_TIME = "\0"  # a name that no column has

_MIN_ROWS_PER_LABEL = 3  # on average, for a column of integers to count as labels
_MIN_SEPARATION_GAIN = 1.2  # factor by which a tag must raise the count of distinct (time, tags)
_MIN_SEPARATED_SHARE = 0.98  # of the distinct rows, which time and tags together must identify
_MAX_GROUP_EXCESS = 2  # tags may make this many times the groups needed to separate the rows
# A label alternates if it has this many runs, and this share of its rows starts a run.
_MIN_RUNS = 3
_RUN_START_SHARE = 0.7


@dataclass(frozen=True)
class ColumnRoles:
    """The names of a table's columns, by role."""

    fields: dict[str, tuple[str, ...]]  # the columns of readings, each with its quality columns
    tags: list[str]
    asset: str | None
    value: str | None  # the field to which `unit` applies, such as "value"
    unit: str | None
    is_long: bool  # whether each row is one reading, whose sensor is named by the tags alone


def check_stated_columns(tables: list[RawTable], options: ReadOptions) -> None:
    """Refuses an option that names a column which no table has."""
    names = {name for table in tables for name in table.cells.columns}
    stated = [("name", name) for name in options.name_column]
    stated += [(role, getattr(options, f"{role}_column")) for role in ("value", "unit", "quality")]
    for role, name in stated:
        if name is not None and name not in names:
            hint = suggestion(name, names)
            raise InputError(f'{tables[0].origin}: --{role}-column: no column "{name}"{hint}')


def with_one_value_column(table: RawTable, notes: list[Note]) -> RawTable:
    """Merges the integer and float columns of an Ignition historian table."""
    typed = sorted(n for n in table.cells.columns if name_key(n) in ("intvalue", "floatvalue"))
    if len(typed) != 2:
        return table
    values = pl.Series(typed[0], np.fmax(*(plain_numbers(table.cells[name]) for name in typed)))
    table = replace(table, cells=table.cells.with_columns(values))
    return table.without_columns({typed[1]: f"is read as part of {typed[0]}"}, notes)


def find_roles(
    table: RawTable,
    times: np.ndarray | None,
    options: ReadOptions,
    sensors: set[str],
    notes: list[Note],
) -> ColumnRoles:
    """The roles that the user has stated, and the others inferred from names and contents.

    `sensors` are columns known to hold readings.
    """
    cells, names = table.cells, table.cells.columns
    asset = _asset_column(table, options, sensors)
    stated = (options.value_column, options.unit_column, options.quality_column)
    value, unit, quality = (name if name in names else None for name in stated)
    tags = [name for name in options.name_column if name in names]
    free = [n for n in names if n not in (asset, value, unit, quality, table.topic, *tags)]

    owners = quality_owners(names)
    owners = {n: owners[n] for n in free if n in owners.keys() - sensors and is_quality(cells[n])}
    marks = [n for n in free if n not in (*sensors, *owners) and may_be_quality(cells[n])]
    marks = [] if quality or table.topic else marks
    free = [name for name in free if name not in (*marks, *owners)]

    value = value or next(filter(is_value_name, free), None)
    labels = [n for n in free if n not in sensors and _is_label(cells[n], bool(value))]
    value = value or _ambiguously_named_value(free, labels)
    numeric = [name for name in free if name not in (*labels, value)]
    if len(numeric) == 1 and (tags or (labels and numeric[0].startswith(UNNAMED))):
        value = value or numeric.pop()
    units = [name for name in labels if name_key(name) in _UNITS]
    unit = unit or (units[0] if units and value else None)
    if not tags:
        labels = [n for n in labels if n not in (value, unit) and not holds_times(cells[n])]
        unknown = [name for name in numeric if name not in sensors]
        tags = _find_tags(table, times, asset, bool(value), sorted(labels, key=tag_rank), unknown)
        problem, action = "has labels that recur", "taken to name the sensors (see --name-column)"
        notes += [
            Note(n, problem, action) for n in tags if n in free and not _is_identifier_name(n)
        ]

    others = _varying(cells, tags, [name for name in numeric if name not in tags])
    named_by_tag = options.value_column == value or any(name_key(n) in SENSOR_TAGS for n in tags)
    # Without tags, a "status" beside "value" may be a second sensor.
    doubtful = [name for name in marks if not tags and not is_quality(cells[name])]
    is_long = bool(value and not table.topic and (named_by_tag or not (others or doubtful)))
    if not value and len(others) == 1 and not table.topic:
        value = others.pop()
        unit = unit or next((name for name in units if name not in tags), None)
    if unit and not value:
        raise InputError(f"{table.origin}: --unit-column needs --value-column, for its readings")
    if not is_long and (others or not tags):
        marks = [name for name in marks if is_quality(cells[name], of_whole_row=not value)]

    qualities = (*marks, *filter(None, [quality]))
    taken = (asset, unit, *tags, *qualities, *owners)
    fields = {
        name: tuple(q for q in owners if owners[q] == name) + qualities * (value in (None, name))
        for name in names
        if (name == value if is_long else name not in taken)
    }
    return ColumnRoles(fields, tags, asset, value, unit, is_long)


def _asset_column(table: RawTable, options: ReadOptions, sensors: set[str]) -> str | None:
    names, stated = table.cells.columns, options.asset_column
    if stated is not None and stated not in names:
        hint = suggestion(stated, names)
        raise InputError(f'{table.origin}: --asset-column: no column "{stated}"{hint}')
    taken = {*sensors, *options.name_column}
    found = (n for n in names if is_asset_name(n) and n not in taken and not table.topic)
    return stated or next((name for name in found if is_whole(table.cells[name])), None)


def _find_tags(
    table: RawTable,
    times: np.ndarray | None,
    asset: str | None,
    has_value: bool,
    labels: list[str],
    numeric: list[str],
) -> list[str]:
    """The topic, if there is one, and those of the `labels` and `numeric` columns that are tags."""
    tags = [name for name in labels[:1] if has_value and _is_identifier_name(name)]
    if table.topic:
        tags, labels = [table.topic], [table.topic, *filter(_is_identifier_name, labels)]
    # Where times repeat, a column of a few integers, such as a machine's number, may be a tag.
    repeats = bool(numeric) and not table.topic and _not_increasing(times)
    candidates = labels + [n for n in numeric if repeats and _has_few_integers(table.cells[n])]
    if times is None or candidates == tags:
        return tags
    rows = _TagFinder(table, times, asset, candidates)
    tags = rows.add_alternating(tags, labels, alone=has_value or len(numeric) == 1)
    return rows.add_separating(tags, candidates)


def _varying(cells: pl.DataFrame, tags: list[str], names: list[str]) -> list[str]:
    """`names`, without the columns that only describe a tag's sensor, as its height does."""
    if not tags or not names:
        return names
    some = cells.gather_every(len(cells) // _SAMPLE_ROWS | 1)
    groups = some[tags].n_unique()
    return [name for name in names if some[[*tags, name]].n_unique() > groups]


def tag_rank(name: str) -> int:
    """A sort key: tags that name a sensor come first, then those that name a place, then others."""
    if name_key(name) in SENSOR_TAGS:
        return SENSOR_TAGS.index(name_key(name))
    return len(SENSOR_TAGS) + (not _is_identifier_name(name))


def _is_identifier_name(name: str) -> bool:
    """Whether a column's name suggests that it identifies a sensor, a device or a place."""
    name_words = set(words(name)) - _TAG_FILLERS
    return (
        name_key(name) in SENSOR_TAGS
        or (bool(name_words) and name_words <= _PLACES)
        or "id" in name_words
    )


def is_asset_name(name: str) -> bool:
    """Whether a column's name says that it names the machines of a fleet."""
    return name_key(name) in _ASSETS


def is_value_name(name: str) -> bool:
    """Whether a column's name says only that it holds readings."""
    return name_key(name) in _VALUES


def _ambiguously_named_value(names: list[str], labels: list[str]) -> str | None:
    """A column such as "state", if a sensor tag beside it shows that it holds readings."""
    found = next(
        (name for word in _AMBIGUOUS_VALUES for name in names if name_key(name) == word), None
    )
    ranks = [tag_rank(name) for name in labels if name != found]
    alone = all(name in labels or name == found for name in names)
    accepted = len(SENSOR_TAGS) if alone else _HOME_ASSISTANT_TAGS
    return found if min(ranks, default=len(SENSOR_TAGS)) < accepted else None


def _is_label(column: pl.Series, beside_value: bool) -> bool:
    """Whether the column holds labels: text, or a few integers under a name such as "sensor_id"."""
    numbered = "id" in words(column.name) or (beside_value and _is_identifier_name(column.name))
    if column.dtype != pl.String and not (numbered and column.dtype.is_numeric()):
        return False
    cells = sample(column, 300)
    numbers = read_numbers(cells)
    if numbers is None or numbers.is_text:
        return True
    # In an identifier column, "high" and "2 m" are labels, though they parse as numbers.
    return numbered and (
        _has_few_integers(column) or (len(cells) > 0 and np.isnan(plain_numbers(cells)).all())
    )


def _has_few_integers(column: pl.Series) -> bool:
    numbers = plain_numbers(sample(column, 300))
    whole = len(numbers) > 0 and (numbers % 1 == 0).all()
    return bool(whole and _MIN_ROWS_PER_LABEL * column.n_unique() <= len(column))


def _not_increasing(times: np.ndarray | None) -> bool:
    return times is not None and not (times[1:] > times[:-1]).all()


class _TagFinder:
    """Tests which label columns are tags, on a sample of rows in time order.

    A tag alternates from row to row, or separates rows with the same time. An operating mode or a
    remark does neither.
    """

    def __init__(
        self, table: RawTable, times: np.ndarray, asset: str | None, columns: list[str]
    ) -> None:
        self._asset = [asset] if asset else []
        rows = table.cells.with_columns(pl.Series(_TIME, times))
        if len(times) > _SAMPLE_ROWS:
            shares = 0.5 + np.array([-0.5, 0.5]) * _SAMPLE_ROWS / len(times)
            low, high = np.quantile(sample(rows[_TIME], 10_000), shares)
            rows = rows.filter((times >= low) & (times <= high))
        self._different = rows.hash_rows().n_unique()
        rows = rows[[_TIME, *self._asset, *columns]]
        self._rows = rows.unique(maintain_order=True).sort(_TIME, maintain_order=True)

    def add_alternating(self, tags: list[str], labels: list[str], alone: bool) -> list[str]:
        """`tags`, plus the `labels` whose values alternate.

        A label that is not named like an identifier counts only if there is no other tag and the
        table has one column of readings (`alone`). An identifier that splits nothing in this table
        is added too, since it may tell this file from another.
        """
        tags = list(tags)
        for name in labels:
            named = _is_identifier_name(name)
            if name in tags or not (named or (alone and not tags)):
                continue
            redundant = named and self._distinct(*tags, name) == self._distinct(*tags)
            if redundant or self._alternates(name, tags, every=not named):
                tags.append(name)
        return tags

    def add_separating(self, tags: list[str], others: list[str]) -> list[str]:
        """`tags`, plus the `others` that are needed to give each series one reading at a time."""
        more = list(tags)
        for name in others:
            if name in more or 2 * self._distinct(*more, name) > len(self._rows):
                continue
            if self._distinct(_TIME, *more, name) > _MIN_SEPARATION_GAIN * self._distinct(
                _TIME, *more
            ):
                more.append(name)
        # An integer sensor also separates rows, but into far more groups than are needed.
        needed = self._different / self._distinct(_TIME, *tags)
        few_groups = self._distinct(*more) <= _MAX_GROUP_EXCESS * needed * self._distinct(*tags)
        return (
            more
            if few_groups and self._distinct(_TIME, *more) >= _MIN_SEPARATED_SHARE * self._different
            else tags
        )

    def _distinct(self, *columns: str) -> int:
        """The number of distinct combinations of these columns and the asset."""
        return self._rows[[*self._asset, *columns]].n_unique() if self._asset or columns else 1

    def _alternates(self, name: str, tags: list[str], every: bool) -> bool:
        """Whether any value of the column, or `every` value, recurs mostly in runs of one row."""
        within = [*self._asset, *tags]
        changed = pl.col(name).ne_missing(pl.col(name).shift())
        changes = self._rows.select(
            name, (changed.over(within) if within else changed).alias(_TIME)
        )
        runs = changes.drop_nulls().group_by(name).agg(_TIME)[_TIME].list
        short_runs = (runs.sum() >= _MIN_RUNS) & (runs.mean() > _RUN_START_SHARE)
        return len(short_runs) > 1 and bool(short_runs.all() if every else short_runs.any())
