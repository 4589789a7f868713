"""Whether a table is wide or long: which columns hold readings, and which say whose they are.

Both are one form here. Rows are grouped by their tags, and each group has a series per column of
readings. A wide table has no tags; the plainest long one has one tag and one column of readings.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from edge.errors import InputError, suggestion
from trainer.history.files.raw import RawTable, sample
from trainer.history.names import vocabulary, words
from trainer.history.numbers import plain_numbers, read_numbers
from trainer.history.quality import names_quality

# In order of preference, with their words joined.
SENSOR_TAGS = words(
    "entityid statisticid tagname tag varname sensor sensorname sensorid field variable metric "
    "metricname series seriesname signal point pointname datapoint parameter key item itemname "
    "channel name measurement messstelle quantity type topic"
)
_PLACES = vocabulary(
    "device node station site location position room zone area host machine unit line logger "
    "probe meter mac serial model source building floor id sensor channel tag point mote gerät raum"
)
_FILLERS = vocabulary("name no nr number code address tags")
_VALUES = vocabulary("value varvalue tagvalue val reading wert messwert valor valeur valore waarde")
_WEAK_VALUES = ("state", "v", "data", "measurement", "payload", "mean")
_UNITS = vocabulary("unit units uom einheit engunits unitofmeasurement attributesunitofmeasurement")
_ASSETS = vocabulary("asset assetid assetname machine machineid")
_ROWS_JUDGED = 100_000


@dataclass(frozen=True)
class Form:
    fields: list[str]  # the columns of readings
    tags: list[str]
    asset: str | None = None
    value: bool = False  # long form: the one field's own name says nothing
    quality: str | None = None
    unit: str | None = None


def joined(name: str) -> str:
    return "".join(words(name))


def find_form(table: RawTable, times: np.ndarray | None, asset_column: str | None) -> Form:
    names = table.cells.columns
    if asset_column is not None and asset_column not in names:
        hint = suggestion(asset_column, names)
        raise InputError(f'{table.origin}: --asset-column: no column "{asset_column}"{hint}')
    asset = asset_column or next((name for name in names if joined(name) in _ASSETS), None)
    names = [name for name in names if name != asset]
    labels = [name for name in names if _is_label(table.cells[name])]
    value = _value_column(names, labels)
    unit = next((name for name in labels if value and joined(name) in _UNITS), None)
    numeric = [name for name in names if name not in labels and not names_quality(name)]
    alone = value is not None or len(numeric) == 1

    candidates = [name for name in labels if name not in (value, unit) and not names_quality(name)]
    candidates.sort(key=tag_rank)
    known = [name for name in candidates if value and joined(name) in SENSOR_TAGS][:1]
    tags = known
    if times is not None and (candidates or value):
        spare = [name for name in numeric if value and name != value]
        tags = _identifying(table, times, [asset] * bool(asset), known, candidates, spare, alone)
    if value and (tags or len(numeric) == 1):
        quality = next((name for name in names if names_quality(name)), None)
        others = [n for n in numeric if n not in (value, *tags)] * (not known)
        return Form([value, *others], tags, asset, not others, quality, unit)
    fields = [name for name in names if name not in tags]
    quality = next((name for name in names if alone and tags and names_quality(name)), None)
    return Form([name for name in fields if name != quality], tags, asset, quality=quality)


def tag_rank(name: str) -> int:
    """Tags that name a sensor come first, then those that name a place."""
    if joined(name) in SENSOR_TAGS:
        return SENSOR_TAGS.index(joined(name))
    return len(SENSOR_TAGS) + (not _names_identity(name))


def _names_identity(name: str) -> bool:
    said = set(words(name)) - _FILLERS
    return joined(name) in SENSOR_TAGS or (bool(said) and said <= _PLACES) or "id" in said


def _value_column(names: list[str], labels: list[str]) -> str | None:
    value = next((name for name in names if joined(name) in _VALUES), None)
    if value or not any(joined(name) in SENSOR_TAGS for name in labels):
        return value
    others = [name for name in names if name not in labels and not names_quality(name)]
    weak = next((n for word in _WEAK_VALUES for n in names if joined(n) == word), None)
    entities = any(joined(name) in SENSOR_TAGS[:2] for name in labels)
    return weak if entities or others == [weak] else None


def _is_label(column: pl.Series) -> bool:
    """Text, or a few whole numbers under a name such as "sensor_id"."""
    identity = _names_identity(column.name) and not any(map(str.isdecimal, words(column.name)))
    if not identity and column.dtype != pl.String:
        return False
    cells = sample(column, 300)
    if not len(cells) or not (column.dtype == pl.String or column.dtype.is_numeric()):
        return False
    numbers = read_numbers(cells)
    if numbers is None or numbers.only_words:
        return True
    whole = identity and not (plain_numbers(cells) % 1 > 0).any()
    return whole and 3 * column.n_unique() <= len(column)


def _identifying(
    table: RawTable,
    times: np.ndarray,
    asset: list,
    known: list[str],
    candidates: list[str],
    spare: list[str],
    alone: bool,
) -> list[str]:
    """The columns that tell concurrent series apart, as a mode or a remark does not."""
    judged = np.ones(len(times), bool)
    if len(times) > _ROWS_JUDGED:
        some = times[:: len(times) // 1000]
        low, high = np.quantile(some, 0.5 + np.array([-0.5, 0.5]) * _ROWS_JUDGED / len(times))
        judged = (times >= low) & (times <= high)
    time = "\0"
    rows = table.cells[[*asset, *dict.fromkeys([*candidates, *spare])] or []].filter(judged)
    rows = rows.with_columns(pl.Series(time, times[judged])).sort(time, maintain_order=True)

    def kinds(*columns: str) -> int:
        return rows[[*asset, *columns]].n_unique() if asset or columns else 1

    def switching(name: str, within: list[str]) -> float:
        changed = pl.col(name) != pl.col(name).shift()
        within = [*asset, *within]
        return rows.select((changed.over(within) if within else changed).mean()).item() or 0.0

    tags = list(known)
    for name in candidates:
        if name in tags:
            continue
        if _names_identity(name):
            settled = kinds(*tags, name) == kinds(*tags)
            if settled or switching(name, tags) > 0.05:
                tags.append(name)
        elif alone and not tags and switching(name, tags) > 0.5 and 3 * kinds(name) <= len(rows):
            tags.append(name)

    # Any other column counts only if it helps to leave each series one reading at a time.
    more = list(tags)
    for name in [*candidates, *spare]:
        helps = name not in more and kinds(time, *more, name) > 1.2 * kinds(time, *more)
        if helps and 3 * kinds(*more, name) <= len(rows):
            more.append(name)
    different = rows.n_unique()
    return more if more != tags and kinds(time, *more) >= 0.98 * different else tags
