"""What `replay` writes: a row per frame, the events, and the totals that it tells at the end."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import orjson
import polars as pl

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.records import Quality, Results
from edge.sensor import Sensor
from trainer.history.export import key_columns, key_names
from trainer.history.table import History
from trainer.history.writing import guard, write_rows, write_text_row
from trainer.replay import readings_of

_MONITOR = ("score", "anomaly", "drift", "fault", "quality")


def band_edges(sensor: Sensor, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """[2, B] the low and high ends. An angle's wrap, so its low may be above its high."""
    edges = np.stack((values - bands, values + bands))
    if sensor.kind != "angle":
        low, high = min(sensor.states, default=sensor.min), max(sensor.states, default=sensor.max)
        return edges.clip(-np.inf if low is None else low, np.inf if high is None else high)
    origin = sensor.min or 0.0
    whole = np.array([[origin], [origin + sensor.turn]])
    return np.where(2 * bands >= sensor.turn, whole, (edges - origin) % sensor.turn + origin)


@dataclass(frozen=True)
class ShadowError:
    sensor: Sensor
    readings: int
    error: float  # RMS of the model's own estimate, which the true readings have not corrected


class Recorder:
    """Writes results as they come, and keeps the totals that are told at the end."""

    def __init__(
        self, bundle: Bundle, history: History, table: BinaryIO, events: BinaryIO | None
    ) -> None:
        self._bundle, self._history, self._table, self._events = bundle, history, table, events
        self._channels = Channels(bundle.virtual)
        self._squares, self._compared = np.zeros((2, len(bundle.virtual)))
        self.frames = 0
        self.qualities = np.zeros(len(Quality), int)  # frames of each
        self.episodes: list[str] = []  # the kind of each
        names = [guard(sensor.name) for sensor in bundle.sensors]
        header = [name + part for name in names for part in ("", ".low", ".high")]
        header += [f"monitor.{part}" for part in _MONITOR] + [f"{name}.quality" for name in names]
        write_text_row(table, key_names(history) + header)

    def add(self, results: Results) -> None:
        rows = slice(self.frames, self.frames + len(results.times))
        self.frames = rows.stop
        self.qualities += np.bincount(results.quality, minlength=len(Quality))
        write_rows(self._table, [*key_columns(self._history, rows), *self._columns(results)])
        self._write_events(results)
        truth = readings_of(self._bundle.virtual, self._history, rows)
        truth[np.isinf(truth)] = np.nan
        errors = self._channels.difference(results.estimates, truth)
        self._squares += np.nansum(errors**2, axis=0)
        self._compared += np.isfinite(errors).sum(axis=0)

    def shadow_errors(self) -> list[ShadowError]:
        """For the virtual sensors whose true readings were in the history."""
        totals = zip(self._bundle.virtual, self._compared, self._squares, strict=True)
        return [ShadowError(s, int(n), float(np.sqrt(total / n))) for s, n, total in totals if n]

    def _columns(self, results: Results) -> Iterator[np.ndarray | pl.Series]:
        for column, sensor in enumerate(self._bundle.sensors):
            yield results.values[:, column]
            yield from band_edges(sensor, results.values[:, column], results.bands[:, column])
        yield results.score
        for open_episode in (results.anomaly, results.drift, results.fault):
            yield open_episode.astype(np.int8)
        words = pl.Series([quality.name.lower() for quality in Quality])
        for qualities in (results.quality, *results.qualities.T):
            yield words.gather(qualities.astype(np.uint32))

    def _write_events(self, results: Results) -> None:
        names = self._history.asset_names
        for event in results.events:
            if event.state == "start":
                self.episodes.append(event.kind)
            if self._events:
                payload = event.payload(names[event.asset])
                if len(names) > 1:  # on the broker, the topic says this
                    payload["asset"] = names[event.asset]
                self._events.write(orjson.dumps(payload) + b"\n")
