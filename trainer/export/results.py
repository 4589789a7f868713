"""The results of a replay, as a CSV file or a DataFrame.

A replay runs a bundle (the trained models) over a history (recorded readings). The table has a row
per frame: all sensors of one asset, such as a machine, at one time. A virtual sensor's value is an
estimate, and its band is the half-width of the error interval around it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import orjson
import polars as pl

from edge.bundle import Bundle
from edge.engine.records import Quality, Results
from edge.errors import InputError
from edge.sensor import Sensor
from trainer.history.export import key_columns, key_names
from trainer.history.table import History
from trainer.history.writing import guard, write_rows, write_text_row
from trainer.replay import engine_for, replay

_MONITOR = ("score", "anomaly", "drift", "fault", "quality")
_LATER_MONITOR = ("drift_score", "severity")  # these come last, so that no other column moves


def replay_table(bundle: Bundle, history: History) -> tuple[pl.DataFrame, list[dict[str, object]]]:
    """What `softgauge replay` writes: its table, and its events as the gateway publishes them.

    Times are datetimes in UTC, an empty cell is null, and names are not escaped for spreadsheets.
    """
    names = key_names(history) + _column_names(bundle)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'two columns of the results would be "{repeated[0]}"; rename that sensor')
    results = replay(bundle, history)
    keys = []
    if history.timed:
        milliseconds = pl.Series(np.round(results.times * 1000).astype(np.int64))
        keys.append(milliseconds.cast(pl.Datetime("ms", "UTC")))
    if len(history.asset_names) > 1:
        keys.append(pl.Series(history.asset_names).gather(results.assets))
    columns = dict(zip(names, (*keys, *_columns(bundle, results)), strict=True))
    return pl.DataFrame(columns, nan_to_null=True), _event_payloads(history, results)


def band_edges(sensor: Sensor, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """[2, rows] values -/+ bands, within the sensor's bounds. Angles wrap: low may exceed high."""
    edges = np.stack((values - bands, values + bands))
    if sensor.kind != "angle":
        low, high = min(sensor.states, default=sensor.min), max(sensor.states, default=sensor.max)
        return edges.clip(-np.inf if low is None else low, np.inf if high is None else high)
    origin = sensor.min or 0.0
    whole = np.array([[origin], [origin + sensor.turn]])
    return np.where(2 * bands >= sensor.turn, whole, (edges - origin) % sensor.turn + origin)


@dataclass(frozen=True)
class ShadowError:
    """A virtual sensor's error, measured while the real sensor was still plugged in."""

    sensor: Sensor
    readings: int
    error: float  # RMS, before the estimate is corrected by any true reading
    good_unplugged: float  # the share of those estimates that would have been good without it


class ResultsWriter:
    """Writes the table as CSV and the events as JSON Lines, batch by batch, and keeps totals."""

    def __init__(
        self, bundle: Bundle, history: History, table: BinaryIO, events: BinaryIO | None
    ) -> None:
        self._bundle, self._history, self._table, self._events = bundle, history, table, events
        self.engine = engine_for(bundle, history)  # to replay with; it keeps the shadow errors
        self.frames = 0
        self.qualities = np.zeros(len(Quality), int)  # the number of frames of each quality
        self.episodes: list[str] = []  # the kind of each alarm that started
        write_text_row(table, map(guard, key_names(history) + _column_names(bundle)))

    def add(self, results: Results) -> None:
        rows = slice(self.frames, self.frames + len(results.times))
        self.frames = rows.stop
        self.qualities += np.bincount(results.quality, minlength=len(Quality))
        write_rows(
            self._table, [*key_columns(self._history, rows), *_columns(self._bundle, results)]
        )
        self.episodes += [event.kind for event in results.events if event.state == "start"]
        if self._events:
            for payload in _event_payloads(self._history, results):
                self._events.write(orjson.dumps(payload) + b"\n")

    def shadow_errors(self) -> list[ShadowError]:
        """For the virtual sensors whose true readings were in the history."""
        reports = [self.engine.shadow(asset) for asset in range(len(self._history.asset_names))]
        found = []
        for sensor in self._bundle.virtual:
            if entries := [report[sensor.name] for report in reports if sensor.name in report]:
                rows = [(e["readings"], e["error"], e["good_unplugged"] or 0) for e in entries]
                counts, errors, good = np.array(rows).T
                error = float(np.sqrt(np.average(errors**2, weights=counts)))
                found.append(
                    ShadowError(sensor, int(counts.sum()), error, good @ counts / counts.sum())
                )
        return found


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
    words = pl.Series([quality.name.lower() for quality in Quality])
    for qualities in (results.quality, *results.qualities.T):
        yield words.gather(qualities.astype(np.uint32))
    yield results.drift_score
    yield results.severity


def _event_payloads(history: History, results: Results) -> list[dict[str, object]]:
    names = history.asset_names
    payloads = [event.payload(names[event.asset]) for event in results.events]
    if len(names) > 1:  # on the broker, the topic names the asset
        for event, payload in zip(results.events, payloads, strict=True):
            payload["asset"] = names[event.asset]
    return payloads
