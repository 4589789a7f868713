"""Whether a table is wide or long: which columns hold readings, and which say whose they are.

Both are one form here. Rows are grouped by their tags, and each group has a series per column of
readings. A wide table has no tags; the plainest long one has one tag and one column of readings.
"""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edge.errors import InputError, suggestion
from trainer.history.parsing.names import name_key, word_set, words
from trainer.history.parsing.numbers import is_whole, plain_numbers, read_numbers
from trainer.history.raw_table import UNNAMED, RawTable, sample

# In order of preference, with their words joined.
SENSOR_TAGS = words(
    "entityid statisticid tagname tag tagid varname sensor sensorname sensorid field variable "
    "metric metricname series seriesname signal point pointname datapoint parameter key item "
    "itemname channel name measurement messstelle quantity type topic"
)
_PLACES = word_set(
    "device node station site location position room zone area host machine unit line logger "
    "probe meter mac serial model source building floor id sensor channel tag point mote gerät raum"
)
_TAG_FILLERS = word_set("name no nr number code address tags")
_VALUES = word_set("value varvalue tagvalue val reading wert messwert valor valeur payload")
_AMBIGUOUS_VALUES = ("state", "v", "data", "measurement", "mean")
_UNITS = word_set("unit units uom einheit engunits unitofmeasurement attributesunitofmeasurement")
_ASSETS = word_set("asset assetid assetname machine machineid")
_SAMPLE_ROWS = 100_000
_TIME = "\0"  # a name that no column has

_QUALITY_WORDS = word_set(
    "quality qualität validity valid good status statuscode q qc flag flags error questionable "
    "dataintegrity"
)
_QUALITY_FILLERS = word_set("is code data opc value string text")
_GOOD = r"^(good|ok|valid|normal|true|yes|gut|g$|a$)"
_BAD = r"^(bad|uncertain|invalid|err|fail|fault|false|no$|not|questionable|suspect|stale|comm)"
_MAX_MARKS = 16
_OPC_GOOD = (192, 255)  # the two top bits of an OPC DA quality byte


@dataclass(frozen=True)
class ColumnRoles:
    fields: list[str]  # the columns of readings
    tags: list[str]
    asset: str | None = None
    value: bool = False  # long form: the one field's own name says nothing
    qualities: tuple[str, ...] = ()
    unit: str | None = None


def with_one_value_column(table: RawTable) -> RawTable:
    """Ignition's tables have a column of readings for each type."""
    typed = [name for name in table.cells.columns if name_key(name) in ("intvalue", "floatvalue")]
    if len(typed) != 2:
        return table
    values = pl.Series("value", np.fmax(*(plain_numbers(table.cells[name]) for name in typed)))
    return replace(table, cells=table.cells.drop(typed).with_columns(values))


def find_roles(
    table: RawTable, times: np.ndarray | None, asset_column: str | None, sensors: set[str]
) -> ColumnRoles:
    """`sensors` are columns that are known to hold readings."""
    names = table.cells.columns
    if asset_column is not None and asset_column not in names:
        hint = suggestion(asset_column, names)
        raise InputError(f'{table.origin}: --asset-column: no column "{asset_column}"{hint}')
    assets = (name for name in names if name_key(name) in _ASSETS and name not in sensors)
    asset = asset_column or next((name for name in assets if is_whole(table.cells[name])), None)
    names = [name for name in names if name != asset]
    marks = [
        name for name in names if name not in sensors and _holds_quality_marks(table.cells[name])
    ]
    quality = next(iter(marks), None)
    plain = [name for name in names if name not in marks]
    value = next((name for name in plain if name_key(name) in _VALUES), None)
    labels = [n for n in plain if n not in sensors and _is_label(table.cells[n], bool(value))]
    numeric = [name for name in plain if name not in labels]
    value = value or _ambiguously_named_value(plain, labels)
    if labels and len(numeric) == 1 and numeric[0].startswith(UNNAMED):
        value = value or numeric[0]
    unit = next((name for name in labels if value and name_key(name) in _UNITS), None)

    labels = sorted((name for name in labels if name not in (value, unit)), key=tag_rank)
    tags = [name for name in labels[:1] if value and _is_identifier_name(name)]
    integer_columns = [name for name in numeric if name not in (value, *sensors)]
    integer_columns = (
        [name for name in integer_columns if _has_few_integers(table.cells[name])]
        if _not_increasing(times)
        else []
    )
    if times is not None and (labels or integer_columns):
        rows = _TagFinder(table, times, asset, [*labels, *integer_columns])
        tags = rows.add_alternating(tags, labels, alone=bool(value) or len(numeric) == 1)
        tags = rows.add_separating(tags, [*labels, *integer_columns])
    others = [name for name in numeric if name not in (value, *tags)]
    if quality and not tags and not is_quality_code(table.cells[quality]):
        others.append(quality)
    if value and (not others or any(name_key(tag) in SENSOR_TAGS for tag in tags)):
        return ColumnRoles([value], tags, asset, True, tuple(marks), unit)
    marks = marks if tags and len(others) == 1 and not value else []
    return ColumnRoles(
        [n for n in names if n not in (*marks, *tags)], tags, asset, False, tuple(marks)
    )


def tag_rank(name: str) -> int:
    """Tags that name a sensor come first, then those that name a place."""
    if name_key(name) in SENSOR_TAGS:
        return SENSOR_TAGS.index(name_key(name))
    return len(SENSOR_TAGS) + (not _is_identifier_name(name))


def _is_identifier_name(name: str) -> bool:
    said = set(words(name)) - _TAG_FILLERS
    return name_key(name) in SENSOR_TAGS or (bool(said) and said <= _PLACES) or "id" in said


def _ambiguously_named_value(names: list[str], labels: list[str]) -> str | None:
    """A column called "state" holds the readings only if there is little else it could be."""
    weak = next(
        (name for word in _AMBIGUOUS_VALUES for name in names if name_key(name) == word), None
    )
    ranks = [tag_rank(name) for name in labels if name != weak]
    alone = all(name in labels or name == weak for name in names)
    entities = min(ranks, default=len(SENSOR_TAGS)) < (len(SENSOR_TAGS) if alone else 2)
    return weak if entities else None


def _is_label(column: pl.Series, beside_value: bool) -> bool:
    """Text, or a few whole numbers under a name such as "sensor_id"."""
    numbered = "id" in words(column.name) or (beside_value and _is_identifier_name(column.name))
    if column.dtype != pl.String and not (numbered and column.dtype.is_numeric()):
        return False
    cells = sample(column, 300)
    numbers = read_numbers(cells)
    if numbers is None or numbers.is_text:
        return True
    # Under such a name "high" and "2 m" are labels too, though they could be read as numbers.
    return numbered and (
        _has_few_integers(column) or (len(cells) > 0 and np.isnan(plain_numbers(cells)).all())
    )


def _has_few_integers(column: pl.Series) -> bool:
    numbers = plain_numbers(sample(column, 300))
    whole = len(numbers) > 0 and (numbers % 1 == 0).all()
    return bool(whole and 3 * column.n_unique() <= len(column))


def _not_increasing(times: np.ndarray | None) -> bool:
    return times is not None and not (times[1:] > times[:-1]).all()


class _TagFinder:
    """A stretch of a table in time order, by which to tell a tag from a mode or a remark."""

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
        """Adds the labels whose values take turns. One that adds nothing may tell files apart."""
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
        """Adds any columns that leave each series with one reading at a time."""
        more = list(tags)
        for name in others:
            if name in more or 2 * self._distinct(*more, name) > len(self._rows):
                continue
            if self._distinct(_TIME, *more, name) > 1.2 * self._distinct(_TIME, *more):
                more.append(name)
        # A sensor of whole numbers also tells rows apart, but with far more values than it needs.
        needed = self._different / self._distinct(_TIME, *tags)
        few_groups = self._distinct(*more) <= 2 * needed * self._distinct(*tags)
        return (
            more if few_groups and self._distinct(_TIME, *more) >= 0.98 * self._different else tags
        )

    def _distinct(self, *columns: str) -> int:
        return self._rows[[*self._asset, *columns]].n_unique() if self._asset or columns else 1

    def _alternates(self, name: str, tags: list[str], every: bool) -> bool:
        """Whether one value, or `every` one, keeps coming back for a single row."""
        within = [*self._asset, *tags]
        changed = pl.col(name).ne_missing(pl.col(name).shift())
        changes = self._rows.select(
            name, (changed.over(within) if within else changed).alias(_TIME)
        )
        runs = changes.drop_nulls().group_by(name).agg(_TIME)[_TIME].list
        short_runs = (runs.sum() >= 3) & (runs.mean() > 0.7)
        return len(short_runs) > 1 and bool(short_runs.all() if every else short_runs.any())


def _is_quality_name(name: str) -> bool:
    said = set(words(name)) - _QUALITY_FILLERS
    return bool(said) and said <= _QUALITY_WORDS


def _holds_quality_marks(column: pl.Series) -> bool:
    """Q may also be a flow, and "error" a deviation: marks are few, and have no fractions."""
    if not _is_quality_name(column.name) or column.dtype.is_nested():
        return False
    return sample(column, 1000).n_unique() <= _MAX_MARKS and is_whole(column)


def quality_of(name: str, columns: set[str]) -> str | None:
    """The column that a wide table's column of qualities is about.

    >>> quality_of("flow Quality", {"flow"}), quality_of("air quality", {"flow"})
    ('flow', None)
    """
    match = re.fullmatch(r"(.+?)[ ._:(\[-]+([^\W_]+)[)\]]?", name)
    if not match or not _is_quality_name(match[2]):
        return None
    owners = (match[1] + tail for tail in ("", ".Value", " Value", "_value", ".value", "_VALUE"))
    return next((owner for owner in owners if owner in columns), None)


def is_quality_code(column: pl.Series) -> bool:
    """Beside a sensor, "status" may as well be a state that is worth learning."""
    if set(words(column.name)) <= {"quality", "validity", "valid"}:
        return True
    if column.dtype == pl.String and np.isnan(plain_numbers(column.head(100))).all():
        cells = column.str.strip_chars().str.to_lowercase()
        return bool(cells.str.contains(r"^(good|ok|valid|bad|uncertain|invalid)").any())
    return bool((plain_numbers(column) == _OPC_GOOD[0]).any())


def bad_rows(column: pl.Series) -> tuple[np.ndarray, list[str]]:
    """Which rows are marked bad, and the marks that were taken to mean so."""
    marks = column.drop_nulls().alias("mark").value_counts().sort("count", "mark", descending=True)
    text = marks["mark"].cast(pl.String).str.strip_chars().str.to_lowercase()
    codes = plain_numbers(marks["mark"])
    said = set(words(column.name))
    if not len(marks):
        return np.zeros(len(column), bool), []
    if np.isnan(codes).all():
        if said & {"error", "questionable"}:
            bad = ~text.str.contains(r"^(false|no|none|ok|)$")
        elif text.str.contains(_GOOD).any():
            bad = ~text.str.contains(_GOOD) & (text != "")
        else:
            bad = text.str.contains(_BAD)
        rejected = bad.to_numpy()
    elif ((codes >= _OPC_GOOD[0]) & (codes <= _OPC_GOOD[1])).any():
        rejected = (codes < _OPC_GOOD[0]) | (codes > _OPC_GOOD[1])
    elif said & {"valid", "validity", "good"}:
        rejected = codes != 1
    else:
        # Systems disagree on the codes, but most readings are good. An even split is a state.
        usual = "quality" in said or marks["count"][0] > 0.7 * column.count()
        rejected = (codes != codes[0]) & usual
    bad_marks = marks["mark"].filter(rejected)
    rows = column.is_in(bad_marks.implode()).fill_null(False).to_numpy()
    return rows, [mark.removesuffix(".0") for mark in bad_marks.cast(pl.String)]
