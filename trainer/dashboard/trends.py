"""An asset's latest frames (the messages on its `readings` topic), as series for charts."""

from collections import deque
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import orjson

from trainer.dashboard.settings import DashboardSettings


class _Frame(NamedTuple):
    time: float
    scores: np.ndarray  # the score and the drift score
    sensors: np.ndarray  # [3, N] the value, the band, and 1 for a stand-in; NaN for none


@dataclass(frozen=True)
class SensorTrend:
    """One sensor over time. Each array has a number for each time of its `Trends`, or NaN."""

    name: str
    quality: str  # in the latest frame
    values: np.ndarray
    bands: np.ndarray  # half-widths; NaN where the value is a sound reading
    substituted: np.ndarray  # true where an estimate stands in for a physical sensor


@dataclass(frozen=True)
class Trends:
    """All of an asset's series. A time at which they are all NaN marks a pause in the frames."""

    times: np.ndarray
    score: np.ndarray
    drift_score: np.ndarray
    sensors: list[SensorTrend]


class FrameBuffer:
    """Keeps the latest frames of one asset, in time order."""

    def __init__(self, settings: DashboardSettings) -> None:
        self._settings = settings
        self._names: list[str] = []
        self._qualities: list[str] = []
        self._frames: deque[_Frame] = deque()

    def take(self, payload: bytes) -> None:
        """Add a frame. A payload that is not one is ignored."""
        settings = self._settings
        try:
            body = orjson.loads(payload)
            values, bands, substituted = body["values"], body["bands"], set(body["substituted"])
            names = sorted(name for name, _ in values.items())[: settings.chart_sensors]
            rows = [(values[name], bands.get(name), name in substituted) for name in names]
            frame = _Frame(
                datetime.fromisoformat(body["time"]).timestamp(),
                np.array([body["score"], body.get("drift_score")], float).reshape(2),
                np.array(rows, float).reshape(len(names), 3).T,
            )
            qualities = [str(body["qualities"].get(name, "good")) for name in names]
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            return
        if not names:
            return
        if names != self._names:  # the gateway has a bundle with other sensors
            length = min(settings.chart_frames, settings.chart_values // len(names))
            self._names, self._frames = names, deque(maxlen=length)
        while self._frames and self._frames[-1].time >= frame.time:  # the clock was set back
            self._frames.pop()
        self._frames.append(frame)
        self._qualities = qualities

    def trends(self) -> Trends | None:
        if not self._frames:
            return None
        times, scores, sensors = map(np.array, zip(*self._frames, strict=True))
        steps = np.diff(times)
        usual = np.median(steps) if steps.size else 0.0
        pauses = np.flatnonzero(steps > self._settings.gap_periods * usual) + 1
        times = np.insert(times, pauses, times[pauses - 1] + usual)
        score, drift_score = np.insert(scores, pauses, np.nan, axis=0).T
        columns = np.insert(sensors, pauses, np.nan, axis=0).T
        return Trends(
            times,
            score,
            drift_score,
            [
                SensorTrend(name, quality, values, bands, substituted == 1)
                for name, quality, (values, bands, substituted) in zip(
                    self._names, self._qualities, columns, strict=True
                )
            ],
        )
