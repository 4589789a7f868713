"""The results of a replay, as a CSV file or a DataFrame, and its totals for each asset.

A replay runs a bundle (the trained models) over a history (recorded readings). The table has a row
per frame: all sensors of one asset, such as a machine, at one time. A virtual sensor's value is an
estimate, and its band is the half-width of the error interval around it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import orjson
import polars as pl

from edge.bundle import Bundle
from edge.engine.records import Quality, Results
from edge.errors import InputError
from edge.events import Event, Severity
from edge.fleet import Role
from edge.sensor import Sensor
from edge.spreadsheets import guard
from trainer.dataset.threads import one_blas_thread
from trainer.history.export import key_columns, key_names
from trainer.history.table import History
from trainer.history.writing import table_of, write_rows, write_text_row
from trainer.replay import engine_for, join, replay_batches

_MONITOR = ("score", "anomaly", "drift", "fault", "quality")
_LATER_MONITOR = ("drift_score", "severity")  # these come last, so that no other column moves
_SHADOW_COLUMNS: dict[str, type[pl.DataType]] = {
    **dict.fromkeys(("asset", "sensor", "unit"), pl.String),
    "readings": pl.Int64,
    **dict.fromkeys(("error", "tolerance", "good_unplugged"), pl.Float64),
}
_BATCHES_PER_WRITE = 16  # writing has a cost per column, so it pays to write more rows at once


def band_edges(sensor: Sensor, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """[2, rows] values -/+ bands, within the sensor's bounds. Angles wrap: low may exceed high."""
    edges = np.stack((values - bands, values + bands))
    if sensor.kind != "angle":
        low = min(sensor.states, default=sensor.lowest_estimate)
        high = max(sensor.states, default=sensor.max)
        return edges.clip(-np.inf if low is None else low, np.inf if high is None else high)
    origin = sensor.min or 0.0
    whole = np.array([[origin], [origin + sensor.turn]])
    return np.where(2 * bands >= sensor.turn, whole, (edges - origin) % sensor.turn + origin)


@dataclass(frozen=True)
class ShadowError:
    """A virtual sensor's error in one asset, measured while the real sensor was plugged in."""

    asset: str
    sensor: Sensor  # with this asset's tolerance
    readings: int
    error: float  # RMS, before the estimate is corrected by any true reading
    good_unplugged: float  # the share of those estimates that would have been good without it

    @property
    def ratio(self) -> float:
        """The error over the tolerance, or 0 if there is no tolerance."""
        return self.error / self.sensor.tolerance if self.sensor.tolerance else 0.0


@dataclass(frozen=True)
class AssetTotals:
    """What happened in the replay of one asset."""

    name: str
    qualities: np.ndarray  # the number of frames of each `Quality`
    episodes: Counter[str]  # by kind
    alarms: int  # the episodes that began with a severity of medium or high
    shadows: list[ShadowError]
    commissioning: tuple[str, ...] = ()  # for an asset that is new to a fleet's bundle, in words

    @property
    def frames(self) -> int:
        return int(self.qualities.sum())

    @property
    def good(self) -> float:
        """The share of its frames whose quality is good."""
        return float(self.qualities[Quality.GOOD] / self.frames)

    @property
    def over(self) -> list[str]:
        """The virtual sensors whose error is over their tolerance."""
        return [shadow.sensor.name for shadow in self.shadows if shadow.ratio > 1]

    @property
    def concern(self) -> tuple[float, ...]:
        """A sort key that is higher for an asset that is more in need of attention."""
        return len(self.over), self.alarms, 1 - self.good, self.episodes.total()


def worst_first(totals: Iterable[AssetTotals]) -> list[AssetTotals]:
    return sorted(totals, key=lambda asset: asset.concern, reverse=True)


def worst_shadows_first(totals: Iterable[AssetTotals]) -> list[ShadowError]:
    return sorted((each for asset in totals for each in asset.shadows), key=lambda s: -s.ratio)


def replay_asset(
    bundle: Bundle, history: History, take: Callable[[slice, Results], None]
) -> AssetTotals:
    """Replays a history of one asset, and passes each run of rows to `take` with its results.

    `take` runs in another thread, one call at a time, while the engine works on the next rows.
    """
    [name], engine = history.asset_names, engine_for(bundle, history)
    batches = replay_batches(bundle, history, engine)
    qualities, starts, frames = np.zeros(len(Quality), int), list[Event](), 0
    with ThreadPoolExecutor(1) as thread:
        taken = thread.submit(lambda: None)
        while some := list(islice(batches, _BATCHES_PER_WRITE)):
            results = join(some)
            taken.result()
            taken = thread.submit(take, slice(frames, frames + len(results.times)), results)
            frames += len(results.times)
            qualities += np.bincount(results.quality, minlength=len(Quality))
            starts += [event for event in results.events if event.state == "start"]
        taken.result()
    report: dict[str, Any] = engine.shadow(0)
    shadows = [
        ShadowError(name, sensor, entry["readings"], entry["error"], entry["good_unplugged"] or 0.0)
        for sensor in bundle.virtual_of(bundle.profile(name))
        if (entry := report.get(sensor.name))
    ]
    alarms = sum(event.severity >= Severity.MEDIUM for event in starts)
    lines = [line for _, line in engine.take_news()]
    if unfinished := next((entry for entry in report.values() if "progress" in entry), None):
        paused = ", and paused by an open episode" * unfinished["paused"]
        lines.append(f"{unfinished['commissioning']} is {unfinished['progress']:.0%} done{paused}")
    episodes = Counter[str](event.kind for event in starts)
    return AssetTotals(name, qualities, episodes, alarms, shadows, tuple(lines))


class ResultsWriter:
    """Writes the table as CSV and the events as JSON Lines. Those of a `fleet` name their asset."""

    def __init__(
        self, bundle: Bundle, table: BinaryIO, events: BinaryIO | None, fleet: bool
    ) -> None:
        self._bundle, self._table, self._events, self._fleet = bundle, table, events, fleet
        self._has_header = False

    def add(self, history: History, rows: slice, results: Results) -> None:
        """Appends the results for these rows of one asset's history."""
        if not self._has_header:
            names = key_names(history, self._fleet) + _column_names(self._bundle)
            write_text_row(self._table, map(guard, names))
            self._has_header = True
        keys = key_columns(history, rows, self._fleet)
        write_rows(self._table, [*keys, *_columns(self._bundle, results)])
        if self._events:
            for payload in _event_payloads(history, results, self._fleet):
                self._events.write(orjson.dumps(payload) + b"\n")


@dataclass(frozen=True)
class Replayed:
    """What `softgauge replay` writes and prints.

    Times are datetimes in UTC, an empty cell is null, and names are not escaped for spreadsheets.
    """

    table: pl.DataFrame
    events: list[dict[str, object]]  # as the gateway publishes them
    shadow: pl.DataFrame  # a row for each `ShadowError`, worst first


@one_blas_thread()
def replay_tables(bundle: Bundle, history: History, fleet: bool) -> Replayed:
    """The results in memory. Those of a `fleet` name their asset."""
    names = key_names(history, fleet) + _column_names(bundle)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'two columns of the results would be "{repeated[0]}"; rename that sensor')
    tables, events = list[pl.DataFrame](), list[dict[str, object]]()

    def take(part: History, rows: slice, results: Results) -> None:
        milliseconds = pl.Series(np.round(results.times * 1000).astype(np.int64))
        keys = [milliseconds.cast(pl.Datetime("ms", "UTC"))] * part.timed
        keys += [pl.Series(part.asset_names).gather(results.assets)] * fleet
        tables.append(table_of(names, (*keys, *_columns(bundle, results))))
        events.extend(_event_payloads(part, results, fleet))

    totals = [replay_asset(bundle, part, partial(take, part)) for part in history.by_asset()]
    rows = [
        (
            s.asset,
            s.sensor.name,
            s.sensor.unit,
            s.readings,
            s.error,
            s.sensor.tolerance,
            s.good_unplugged,
        )
        for s in worst_shadows_first(totals)
    ]
    return Replayed(pl.concat(tables), events, pl.DataFrame(rows, _SHADOW_COLUMNS, orient="row"))


def _column_names(bundle: Bundle) -> list[str]:
    names = [sensor.name for sensor in bundle.sensors]
    return [
        *(name + part for name in names for part in ("", ".low", ".high")),
        *(f"monitor.{part}" for part in _MONITOR),
        *(f"{name}.quality" for name in names),
        *(f"monitor.{part}" for part in _LATER_MONITOR),
    ]


def _columns(bundle: Bundle, results: Results) -> Iterator[np.ndarray | pl.Series]:
    """In the order of `_column_names`."""
    for column, sensor in enumerate(bundle.sensors):
        yield results.values[:, column]
        yield from band_edges(sensor, results.values[:, column], results.bands[:, column])
    yield results.score
    for open_episode in (results.anomaly, results.drift, results.fault):
        yield open_episode.astype(np.int8)
    qualities, rows = results.qualities, len(results.times)
    if results.roles is not None:  # a sensor that the asset lacks has no quality
        qualities = np.where(results.roles == Role.ABSENT, len(Quality), qualities)
    # All columns in one call, since each call has a fixed cost.
    codes = np.vstack((results.quality, qualities.T)).astype(np.uint32, order="C").ravel()
    words = pl.Series([*(quality.name.lower() for quality in Quality), None]).gather(codes)
    yield from (words.slice(start, rows) for start in range(0, len(words), rows))
    yield results.drift_score
    yield results.severity


def _event_payloads(history: History, results: Results, fleet: bool) -> list[dict[str, object]]:
    [name] = history.asset_names
    key = {"asset": name} if fleet else {}  # on the broker, the topic names the asset
    return [{**event.payload(name), **key} for event in results.events]
