"""The captions and the numbers of an asset's charts, which `static/charts.js` draws."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson

from edge.mqtt.overview import Episode
from trainer.dashboard.trends import SensorTrend, Trends


@dataclass(frozen=True)
class SensorChart:
    """One sensor's chart, and its latest frame for the caption."""

    name: str
    value: float | None
    band: float | None  # None for a sound reading
    quality: str
    substituted: bool
    implicated: bool  # whether an open episode names it
    estimated: bool  # whether any frame of the chart has a band
    series: str  # JSON


class Charts:
    """The charts of one asset. `episodes` pairs each start with its end time, or None if open."""

    def __init__(self, trends: Trends, episodes: Sequence[tuple[Episode, float | None]]) -> None:
        self.trends, self._episodes = trends, episodes
        # Plotly knows no time zones. With one offset, the axis never runs backwards in autumn.
        self._offset = time.localtime(trends.times[-1]).tm_gmtoff
        self.times = _json(self._local_milliseconds(trends.times))
        self.score = self._scores(trends.score, ("anomaly", "sensor_fault"))
        self.drift_score = self._scores(trends.drift_score, ("drift",))
        self.sensors = [self._sensor(each) for each in trends.sensors]

    def _scores(self, values: np.ndarray, kinds: tuple[str, ...]) -> str:
        episodes = [(start, end) for start, end in self._episodes if start.kind in kinds]
        return _json({"values": values, "limit": 1, "episodes": self._stretches(episodes)})

    def _sensor(self, trend: SensorTrend) -> SensorChart:
        episodes = [(start, end) for start, end in self._episodes if trend.name in start.sensors]
        series = {
            "values": trend.values,
            "bands": trend.bands,
            "substituted": trend.substituted.astype(int),
            "episodes": self._stretches(episodes),
        }
        return SensorChart(
            trend.name,
            _latest(trend.values),
            _latest(trend.bands),
            trend.quality,
            bool(trend.substituted[-1]),
            any(end is None for _, end in episodes),
            bool(np.isfinite(trend.bands).any()),
            _json(series),
        )

    def _stretches(self, episodes: Sequence[tuple[Episode, float | None]]) -> list[tuple]:
        """The start, end and severity of the part of each episode that is within the chart."""
        first, last = self.trends.times[[0, -1]]
        found = []
        for start, end in episodes:
            ends = np.array([max(start.time, first), last if end is None else min(end, last)])
            if ends[0] <= ends[1]:
                found.append((*self._local_milliseconds(ends), start.severity))
        return found

    def _local_milliseconds(self, times: np.ndarray) -> np.ndarray:
        return np.rint((times + self._offset) * 1000).astype(np.int64)


def _latest(values: np.ndarray) -> float | None:
    return None if np.isnan(values[-1]) else float(values[-1])


def _json(content: object) -> str:
    """NaN becomes null."""
    return orjson.dumps(content, default=lambda array: array.tolist()).decode()
