"""Drift on autocorrelated streams, against ADWIN and Page-Hinkley at the same false-alarm rate.

python -m benchmarks.drift
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from river.drift import ADWIN, PageHinkley
from scipy.signal import lfilter

from benchmarks.monitored import Case, read
from trainer.replay import replay

HISTORY, STEADY, TRIALS, LEAD_IN, LENGTH = 10_000, 100_000, 9, 500, 3000
# Six sensors follow two causes, with noise of their own.
ANGLES = np.linspace(0, np.pi / 2, 6)
LOADINGS = np.array([np.cos(ANGLES), np.sin(ANGLES)])
NOISE = 0.2
DIRECTIONS = {"a cause moves": LOADINGS[0], "relations change": np.resize([1.0, -1.0], 6)}
# Deviations of the sensor that moves most, and the frames taken to get there.
SHIFTS = ((1, 1), (2, 1), (4, 1), (3, 2000))
# Each peer's settings, from the most sensitive to the least.
PEERS = {
    "ADWIN": [partial(ADWIN, delta=10.0**-power) for power in np.geomspace(1, 300, 40)],
    "Page-Hinkley": [partial(PageHinkley, threshold=t) for t in np.geomspace(20, 20_000, 75)],
    "Page-Hinkley, slack 0.5": [
        partial(PageHinkley, delta=0.5, threshold=t) for t in np.geomspace(5, 5000, 75)
    ],
}


def stream(rows: int, memory: float, rng: np.random.Generator) -> np.ndarray:
    shocks = rng.standard_normal((rows + 500, len(LOADINGS)))
    causes = lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)[500:]
    return (causes @ LOADINGS + NOISE * rng.standard_normal((rows, 6))) / np.hypot(1, NOISE)


def first_alarm(detectors: list, rows: np.ndarray) -> float:
    """One detector watches each sensor."""
    for frame, row in enumerate(rows.tolist()):
        for detector, value in zip(detectors, row, strict=True):
            detector.update(value)
            if detector.drift_detected:
                return frame
    return np.inf


def calibrated(settings: Iterable[Callable], history: np.ndarray, steady: np.ndarray) -> list:
    """The most sensitive detectors that stay quiet throughout, as they stand after the history."""
    for make in settings:
        detectors = [make() for _ in history.T]
        quiet = first_alarm(detectors, history) == np.inf
        if quiet and first_alarm(copy.deepcopy(detectors), steady) == np.inf:
            return detectors
    raise ValueError("no setting is quiet enough")


def first(flags: np.ndarray) -> float:
    return flags.argmax() if flags.any() else np.inf


def compare(memory: float, rng: np.random.Generator) -> str:
    values = stream(HISTORY + STEADY, memory, rng)
    bundle = Case(pl.DataFrame(values[:HISTORY]), []).bundle()
    later = read(pl.DataFrame(values[HISTORY:]), bundle)
    history, steady = values[:HISTORY], values[HISTORY:]
    peers = [calibrated(settings, history, steady) for settings in PEERS.values()]
    times, assets = later.times[: LEAD_IN + LENGTH], later.assets[: LEAD_IN + LENGTH]
    runs = steady[: TRIALS * len(times)].reshape(TRIALS, len(times), -1)
    for kind, direction in DIRECTIONS.items():
        for size, ramp in SHIFTS:
            course = np.clip(np.arange(1 - LEAD_IN, LENGTH + 1) / ramp, 0, 1)
            delays = []
            for rows in runs + size * np.outer(course, direction):
                test = replace(later, readings=rows, times=times, assets=assets)
                results = replay(bundle, test)
                ours = first(results.drift), first(results.drift | results.anomaly)
                delays.append([*ours, *(first_alarm(copy.deepcopy(p), rows) for p in peers)])
            medians = np.median(delays, axis=0) - LEAD_IN
            cells = [f"{delay:,.0f}" if delay < np.inf else "missed" for delay in medians]
            shift = f"{size}, sudden" if ramp == 1 else f"{size} over {ramp:,} frames"
            print("|", " | ".join([str(memory), kind, shift, *cells]), "|", flush=True)
    starts = [event.kind for event in replay(bundle, later).events if event.state == "start"]
    counts = (f"{starts.count(kind)} {kind}" for kind in ("drift", "anomaly", "sensor_fault"))
    return f"Events in {STEADY:,} steady frames at {memory}: {', '.join(counts)}"


def main() -> None:
    columns = ["Autocorrelation", "Change", "Deviations", "Drift event", "First alarm", *PEERS]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    rng = np.random.default_rng(0)
    print("", *[compare(memory, rng) for memory in (0.5, 0.9)], sep="\n")


if __name__ == "__main__":
    main()
