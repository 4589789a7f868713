"""A short sample of live readings, and how it differs from the history."""

import time
from collections import defaultdict, deque

import numpy as np

from edge.sensor import Sensor

MAX_ASSETS = 100
MAX_READINGS = 200  # the latest, of one sensor of one asset

FAR = 4  # deviations
ENOUGH = 8  # steps, before anything is said of noise
# A live value in another unit, and the way back to the history's.
UNITS = {
    "°F for °C": (5 / 9, -160 / 9),
    "°C for °F": (1.8, 32),
    "K for °C": (1, -273.15),
    "°C for K": (1, 273.15),
    **{f"a unit {10**n:,} times smaller": (10.0**-n, 0) for n in (1, 2, 3, 5, 6)},
    **{f"a unit {10**n:,} times larger": (10.0**n, 0) for n in (1, 2, 3, 5, 6)},
}


class Survey:
    def __init__(self) -> None:
        # Times and values, by column and then by asset.
        self.series: dict[int, dict[str, deque[tuple[float, float]]]] = defaultdict(dict)
        self.assets: set[str] = set()
        self.clock_ahead: float | None = None  # of the latest stamp
        self._timed: set[str] = set()

    def add(self, asset: str, stamp: float | None, columns: list[int], values: list[float]) -> None:
        if asset not in self.assets and len(self.assets) == MAX_ASSETS:
            return
        self.assets.add(asset)
        now = time.time()
        if stamp is not None:
            self.clock_ahead = stamp - now
            self._timed.add(asset)
        for column, value in zip(columns, values, strict=True):
            series = self.series[column].setdefault(asset, deque(maxlen=MAX_READINGS))
            series.append((now if stamp is None else stamp, value))

    def timed(self, asset: str) -> bool:
        return asset in self._timed

    def vouch(self, asset: str, columns: list[int], values: list[float]) -> None:
        """Only what is heard counts."""

    def values(self, column: int) -> np.ndarray:
        return np.array([value for series in self.series[column].values() for _, value in series])

    def differences(self, column: int, sensor: Sensor) -> list[str]:
        runs = [np.array(series) for series in self.series[column].values()]
        runs = [run[np.isfinite(run[:, 1])] for run in runs]
        values = np.concatenate(runs)[:, 1]
        if not len(values):
            return ["it says that it has no value"]
        gaps, steps = np.concatenate([np.diff(run, axis=0) for run in runs]).T
        found = [_rate(gaps, sensor)]
        if sensor.kind == "level":
            found.append(_level(float(np.median(values)), sensor) or _noise(steps, sensor))
        return [text for text in found if text]


def _level(live: float, sensor: Sensor) -> str | None:
    def distance(scale: float, offset: float) -> float:
        return abs(live * scale + offset - sensor.mean) / sensor.deviation

    if distance(1, 0) <= FAR:
        return None
    text = f"level {live:.4g}, but {sensor.mean:.4g} +/- {sensor.deviation:.2g} in the history"
    unit = min(UNITS, key=lambda name: distance(*UNITS[name]))
    scale, offset = UNITS[unit]
    if distance(scale, offset) > FAR - 1:
        return text
    return f"{text}; {unit}? Try scale: {scale:.6g}" + (f", offset: {offset:.6g}" if offset else "")


def _noise(steps: np.ndarray, sensor: Sensor) -> str | None:
    if len(steps) < ENOUGH or not sensor.noise:
        return None
    ratio = float(np.sqrt(np.mean(steps**2))) / sensor.noise
    if ratio > 3:
        return f"{ratio:.1f} times as noisy as the history; did that hold means of raw samples?"
    return "far steadier than in the history" if ratio < 0.05 and len(steps) > 4 * ENOUGH else None


def _rate(gaps: np.ndarray, sensor: Sensor) -> str | None:
    if len(gaps) < 2 or not (sensor.awaited and sensor.interval):
        return None
    gap = float(np.median(gaps))
    if 0.5 <= gap / sensor.interval <= 2:
        return None
    return f"reports every {gap:.3g} s, but every {sensor.interval:g} s in the history"
