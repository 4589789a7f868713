"""Decides the role of each column: readings, tag, asset, unit or quality.

A tag is a column whose labels say which sensor a row belongs to. Rows are grouped by their tags,
and each group gives one series for each column of readings. A wide table has no tags. The simplest
long table has one tag and one column of readings.
"""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edge.errors import InputError, suggestion
from trainer.history.parsing.names import name_key, word_set, words
from trainer.history.parsing.numbers import is_whole, plain_numbers, read_numbers
from trainer.history.raw_table import UNNAMED, RawTable, sample

# Names of columns that identify a sensor, in lower case without punctuation, best first.
SENSOR_TAGS = words(
    "entityid statisticid tagname tag tagid varname sensor sensorname sensorid field variable "
    "metric metricname series seriesname signal point pointname datapoint parameter key item "
    "itemname channel name measurement messstelle quantity type topic"
)
_HOME_ASSISTANT_TAGS = 2  # the first of those, which imply long form whatever else is in the table
_PLACES = word_set(
    "device node station site location position room zone area host machine unit line logger "
    "probe meter mac serial model source building floor id sensor channel tag point mote gerät raum"
)
_TAG_FILLERS = word_set("name no nr number code address tags")
_VALUES = word_set("value varvalue tagvalue val reading wert messwert valor valeur payload")
_AMBIGUOUS_VALUES = ("state", "v", "data", "measurement", "mean")
_UNITS = word_set("unit units uom einheit engunits unitofmeasurement attributesunitofmeasurement")
_ASSETS = word_set("asset assetid assetname machine machineid")
_SAMPLE_ROWS = 100_000  # from the middle of a table, on which tags are tested
_TIME = "\0"  # a name that no column has

_QUALITY_WORDS = word_set(
    "quality qualität validity valid good status statuscode q qc flag flags error questionable "
    "dataintegrity"
)
_QUALITY_FILLERS = word_set("is code data opc value string text")
_GOOD = r"^(good|ok|valid|normal|true|yes|gut|g$|a$)"
_BAD = r"^(bad|uncertain|invalid|err|fail|fault|false|no$|not|questionable|suspect|stale|comm)"
_MAX_MARKS = 16  # distinct values in a quality column
_OPC_GOOD = (192, 255)  # the two top bits of an OPC DA quality byte

_MIN_ROWS_PER_LABEL = 3  # on average, for a column of integers to count as labels
_MIN_SEPARATION_GAIN = 1.2  # factor by which a tag must raise the count of distinct (time, tags)
_MIN_SEPARATED_SHARE = 0.98  # of the distinct rows, which time and tags together must identify
_MAX_GROUP_EXCESS = 2  # tags may make this many times the groups needed to separate the rows
# A label alternates if it has this many runs, and this share of its rows starts a run.
_MIN_RUNS = 3
_RUN_START_SHARE = 0.7
_USUAL_CODE_SHARE = 0.7  # of the rows, for the commonest status code to be taken as "good"


@dataclass(frozen=True)
class ColumnRoles:
    """The names of a table's columns, by role."""

    fields: list[str]  # the columns of readings
    tags: list[str]
    asset: str | None = None
    value: bool = False  # long form: one field, with a generic name such as "value"
    qualities: tuple[str, ...] = ()
    unit: str | None = None


def with_one_value_column(table: RawTable) -> RawTable:
    """Merges the integer and float columns of an Ignition historian table into one, "value"."""
    typed = [name for name in table.cells.columns if name_key(name) in ("intvalue", "floatvalue")]
    if len(typed) != 2:
        return table
    values = pl.Series("value", np.fmax(*(plain_numbers(table.cells[name]) for name in typed)))
    return replace(table, cells=table.cells.drop(typed).with_columns(values))


def find_roles(
    table: RawTable, times: np.ndarray | None, asset_column: str | None, sensors: set[str]
) -> ColumnRoles:
    """Infers the roles from names and contents. `sensors` are columns known to hold readings."""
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
    # Where times repeat, a column of a few integers, such as a machine's number, may be a tag.
    rest = [n for n in numeric if n not in (value, *sensors)] if _not_increasing(times) else []
    integer_columns = [name for name in rest if _has_few_integers(table.cells[name])]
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


def _is_quality_name(name: str) -> bool:
    name_words = set(words(name)) - _QUALITY_FILLERS
    return bool(name_words) and name_words <= _QUALITY_WORDS


def _holds_quality_marks(column: pl.Series) -> bool:
    """Whether it is named like a quality and has few values, none fractional.

    The name is not enough: "Q" may be a flow, and "error" a control deviation.
    """
    if not _is_quality_name(column.name) or column.dtype.is_nested():
        return False
    return sample(column, 1000).n_unique() <= _MAX_MARKS and is_whole(column)


def quality_of(name: str, columns: set[str]) -> str | None:
    """The column that a wide table's quality column refers to, or None.

    >>> quality_of("flow Quality", {"flow"}), quality_of("air quality", {"flow"})
    ('flow', None)
    """
    match = re.fullmatch(r"(.+?)[ ._:(\[-]+([^\W_]+)[)\]]?", name)
    if not match or not _is_quality_name(match[2]):
        return None
    owners = (match[1] + tail for tail in ("", ".Value", " Value", "_value", ".value", "_VALUE"))
    return next((owner for owner in owners if owner in columns), None)


def is_quality_code(column: pl.Series) -> bool:
    """Whether the column is certainly a quality. A "status" may instead be a state to be learnt."""
    if set(words(column.name)) <= {"quality", "validity", "valid"}:
        return True
    if column.dtype == pl.String and np.isnan(plain_numbers(column.head(100))).all():
        cells = column.str.strip_chars().str.to_lowercase()
        return bool(cells.str.contains(r"^(good|ok|valid|bad|uncertain|invalid)").any())
    return bool((plain_numbers(column) == _OPC_GOOD[0]).any())


def bad_rows(column: pl.Series) -> tuple[np.ndarray, list[str]]:
    """A mask of the rows that a quality column marks as bad, and the marks taken to mean bad."""
    marks = column.drop_nulls().alias("mark").value_counts().sort("count", "mark", descending=True)
    text = marks["mark"].cast(pl.String).str.strip_chars().str.to_lowercase()
    codes = plain_numbers(marks["mark"])
    name_words = set(words(column.name))
    if not len(marks):
        return np.zeros(len(column), bool), []
    if np.isnan(codes).all():
        if name_words & {"error", "questionable"}:
            bad = ~text.str.contains(r"^(false|no|none|ok|)$")
        elif text.str.contains(_GOOD).any():
            bad = ~text.str.contains(_GOOD) & (text != "")
        else:
            bad = text.str.contains(_BAD)
        rejected = bad.to_numpy()
    elif ((codes >= _OPC_GOOD[0]) & (codes <= _OPC_GOOD[1])).any():
        rejected = (codes < _OPC_GOOD[0]) | (codes > _OPC_GOOD[1])
    elif name_words & {"valid", "validity", "good"}:
        rejected = codes != 1
    else:
        # Codes differ between systems, so the commonest is taken as good. If none dominates, the
        # column is a state, and nothing is rejected.
        usual = "quality" in name_words or marks["count"][0] > _USUAL_CODE_SHARE * column.count()
        rejected = (codes != codes[0]) & usual
    bad_marks = marks["mark"].filter(rejected)
    rows = column.is_in(bad_marks.implode()).fill_null(False).to_numpy()
    return rows, [mark.removesuffix(".0") for mark in bad_marks.cast(pl.String)]
