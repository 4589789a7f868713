"""Whether a table is wide or long: which columns hold readings, and which say whose they are.

Both are one form here. Rows are grouped by their tags, and each group has a series per column of
readings. A wide table has no tags; the plainest long one has one tag and one column of readings.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edge.errors import InputError, suggestion
from trainer.history.files.layout import UNNAMED
from trainer.history.files.raw import RawTable, sample
from trainer.history.names import joined, vocabulary, words
from trainer.history.numbers import is_whole, plain_numbers, read_numbers
from trainer.history.quality import holds_marks, is_quality_code

# In order of preference, with their words joined.
SENSOR_TAGS = words(
    "entityid statisticid tagname tag tagid varname sensor sensorname sensorid field variable "
    "metric metricname series seriesname signal point pointname datapoint parameter key item "
    "itemname channel name measurement messstelle quantity type topic"
)
_PLACES = vocabulary(
    "device node station site location position room zone area host machine unit line logger "
    "probe meter mac serial model source building floor id sensor channel tag point mote gerät raum"
)
_FILLERS = vocabulary("name no nr number code address tags")
_VALUES = vocabulary("value varvalue tagvalue val reading wert messwert valor valeur payload")
_WEAK_VALUES = ("state", "v", "data", "measurement", "mean")
_UNITS = vocabulary("unit units uom einheit engunits unitofmeasurement attributesunitofmeasurement")
_ASSETS = vocabulary("asset assetid assetname machine machineid")
_ROWS_JUDGED = 100_000
_TIME = "\0"  # a name that no column has


@dataclass(frozen=True)
class Form:
    fields: list[str]  # the columns of readings
    tags: list[str]
    asset: str | None = None
    value: bool = False  # long form: the one field's own name says nothing
    qualities: tuple[str, ...] = ()
    unit: str | None = None


def with_one_value(table: RawTable) -> RawTable:
    """Ignition's tables have a column of readings for each type."""
    typed = [name for name in table.cells.columns if joined(name) in ("intvalue", "floatvalue")]
    if len(typed) != 2:
        return table
    values = pl.Series("value", np.fmax(*(plain_numbers(table.cells[name]) for name in typed)))
    return replace(table, cells=table.cells.drop(typed).with_columns(values))


def find_form(
    table: RawTable, times: np.ndarray | None, asset_column: str | None, sensors: set[str]
) -> Form:
    """`sensors` are columns that are known to hold readings."""
    names = table.cells.columns
    if asset_column is not None and asset_column not in names:
        hint = suggestion(asset_column, names)
        raise InputError(f'{table.origin}: --asset-column: no column "{asset_column}"{hint}')
    assets = (name for name in names if joined(name) in _ASSETS and name not in sensors)
    asset = asset_column or next((name for name in assets if is_whole(table.cells[name])), None)
    names = [name for name in names if name != asset]
    marks = [name for name in names if name not in sensors and holds_marks(table.cells[name])]
    quality = next(iter(marks), None)
    plain = [name for name in names if name not in marks]
    value = next((name for name in plain if joined(name) in _VALUES), None)
    labels = [n for n in plain if n not in sensors and _is_label(table.cells[n], bool(value))]
    numeric = [name for name in plain if name not in labels]
    value = value or _weakly_named_value(plain, labels)
    if labels and len(numeric) == 1 and numeric[0].startswith(UNNAMED):
        value = value or numeric[0]
    unit = next((name for name in labels if value and joined(name) in _UNITS), None)

    labels = sorted((name for name in labels if name not in (value, unit)), key=tag_rank)
    tags = [name for name in labels[:1] if value and _names_identity(name)]
    spare = [name for name in numeric if name not in (value, *sensors)]
    spare = [name for name in spare if _few_whole(table.cells[name])] if _repeats(times) else []
    if times is not None and (labels or spare):
        rows = _Rows(table, times, asset, [*labels, *spare])
        tags = rows.concurrent(tags, labels, alone=bool(value) or len(numeric) == 1)
        tags = rows.separating(tags, [*labels, *spare])
    others = [name for name in numeric if name not in (value, *tags)]
    if quality and not tags and not is_quality_code(table.cells[quality]):
        others.append(quality)
    if value and (not others or any(joined(tag) in SENSOR_TAGS for tag in tags)):
        return Form([value], tags, asset, True, tuple(marks), unit)
    marks = marks if tags and len(others) == 1 and not value else []
    return Form([n for n in names if n not in (*marks, *tags)], tags, asset, False, tuple(marks))


def tag_rank(name: str) -> int:
    """Tags that name a sensor come first, then those that name a place."""
    if joined(name) in SENSOR_TAGS:
        return SENSOR_TAGS.index(joined(name))
    return len(SENSOR_TAGS) + (not _names_identity(name))


def _names_identity(name: str) -> bool:
    said = set(words(name)) - _FILLERS
    return joined(name) in SENSOR_TAGS or (bool(said) and said <= _PLACES) or "id" in said


def _weakly_named_value(names: list[str], labels: list[str]) -> str | None:
    """A column called "state" holds the readings only if there is little else it could be."""
    weak = next((name for word in _WEAK_VALUES for name in names if joined(name) == word), None)
    ranks = [tag_rank(name) for name in labels if name != weak]
    alone = all(name in labels or name == weak for name in names)
    entities = min(ranks, default=len(SENSOR_TAGS)) < (len(SENSOR_TAGS) if alone else 2)
    return weak if entities else None


def _is_label(column: pl.Series, beside_value: bool) -> bool:
    """Text, or a few whole numbers under a name such as "sensor_id"."""
    numbered = "id" in words(column.name) or (beside_value and _names_identity(column.name))
    if column.dtype != pl.String and not (numbered and column.dtype.is_numeric()):
        return False
    cells = sample(column, 300)
    numbers = read_numbers(cells)
    if numbers is None or numbers.is_text:
        return True
    # Under such a name "high" and "2 m" are labels too, though they could be read as numbers.
    return numbered and (
        _few_whole(column) or (len(cells) > 0 and np.isnan(plain_numbers(cells)).all())
    )


def _few_whole(column: pl.Series) -> bool:
    numbers = plain_numbers(sample(column, 300))
    whole = len(numbers) > 0 and (numbers % 1 == 0).all()
    return bool(whole and 3 * column.n_unique() <= len(column))


def _repeats(times: np.ndarray | None) -> bool:
    return times is not None and not (times[1:] > times[:-1]).all()


class _Rows:
    """A stretch of a table in time order, by which to tell a tag from a mode or a remark."""

    def __init__(
        self, table: RawTable, times: np.ndarray, asset: str | None, columns: list[str]
    ) -> None:
        self._asset = [asset] if asset else []
        rows = table.cells.with_columns(pl.Series(_TIME, times))
        if len(times) > _ROWS_JUDGED:
            shares = 0.5 + np.array([-0.5, 0.5]) * _ROWS_JUDGED / len(times)
            low, high = np.quantile(sample(rows[_TIME], 10_000), shares)
            rows = rows.filter((times >= low) & (times <= high))
        self._different = rows.hash_rows().n_unique()
        rows = rows[[_TIME, *self._asset, *columns]]
        self._rows = rows.unique(maintain_order=True).sort(_TIME, maintain_order=True)

    def concurrent(self, tags: list[str], labels: list[str], alone: bool) -> list[str]:
        """Adds the labels whose values take turns. One that adds nothing may tell files apart."""
        tags = list(tags)
        for name in labels:
            named = _names_identity(name)
            if name in tags or not (named or (alone and not tags)):
                continue
            idle = named and self._kinds(*tags, name) == self._kinds(*tags)
            if idle or self._takes_turns(name, tags, every=not named):
                tags.append(name)
        return tags

    def separating(self, tags: list[str], others: list[str]) -> list[str]:
        """Adds any columns that leave each series with one reading at a time."""
        more = list(tags)
        for name in others:
            if name in more or 2 * self._kinds(*more, name) > len(self._rows):
                continue
            if self._kinds(_TIME, *more, name) > 1.2 * self._kinds(_TIME, *more):
                more.append(name)
        # A sensor of whole numbers also tells rows apart, but with far more values than it needs.
        needed = self._different / self._kinds(_TIME, *tags)
        frugal = self._kinds(*more) <= 2 * needed * self._kinds(*tags)
        return more if frugal and self._kinds(_TIME, *more) >= 0.98 * self._different else tags

    def _kinds(self, *columns: str) -> int:
        return self._rows[[*self._asset, *columns]].n_unique() if self._asset or columns else 1

    def _takes_turns(self, name: str, tags: list[str], every: bool) -> bool:
        """Whether one value, or `every` one, keeps coming back for a single row."""
        within = [*self._asset, *tags]
        changed = pl.col(name).ne_missing(pl.col(name).shift())
        turns = self._rows.select(name, (changed.over(within) if within else changed).alias(_TIME))
        runs = turns.drop_nulls().group_by(name).agg(_TIME)[_TIME].list
        brief = (runs.sum() >= 3) & (runs.mean() > 0.7)
        return len(brief) > 1 and bool(brief.all() if every else brief.any())
