"""A small plant of known truth, and the monitor run over it in z-scores."""

from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace

import numpy as np

from edge.batch import Batch
from edge.memory import Memory
from edge.monitor.monitor import Monitor
from edge.monitor.settings import MonitorSettings
from edge.sensor import Sensor
from tests.examples import ar1
from trainer.calibration.monitor.fit import fit_monitor

# Four sensors follow cause a, four follow cause b, and nothing tells of the last.
NAMES = ("a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4", "lone")
A, B, LONE = slice(0, 4), slice(4, 8), 8


def plant(rows, seed=1):
    a, b, lone = (ar1(rows, 10 * seed + cause, 0.9) for cause in range(3))
    noise = np.random.default_rng(seed).normal(0, 0.1, (rows, len(NAMES)))
    return np.column_stack([a] * 4 + [b] * 4 + [lone]) + noise


def sensors_of(names=NAMES, **described):
    return tuple(Sensor(name, stale_after=3.0, **described.get(name, {})) for name in names)


def fitted(history, sensors=None, **settings):
    """The model of a history with a row every second, and its suspect rows."""
    rows, sensors = len(history), sensors or sensors_of(NAMES[: history.shape[1]])
    elapsed, assets = np.r_[1e9, np.ones(rows - 1)], np.zeros(rows, int)
    return fit_monitor(history, elapsed, assets, sensors, 1.0, 0, MonitorSettings(**settings))


@cache
def usual_model():
    return fitted(plant(5000, seed=0))[0]


@dataclass
class Watched:
    """One asset, with a frame every second. Successive calls carry on where the last stopped."""

    model: object = field(default_factory=usual_model)
    sensors: tuple = field(default_factory=sensors_of)
    capacity: int = 1
    period: float = 1.0

    def __post_init__(self):
        self.memory, self.frames = Memory(self.capacity), np.zeros(self.capacity)
        self.monitor = Monitor(self.model, self.sensors, self.period, self.memory)

    @classmethod
    def trained_on(cls, history, **described):
        sensors = sensors_of(NAMES[: history.shape[1]], **described)
        return cls(fitted(history, sensors)[0], sensors)

    def __call__(self, values, *, assets=None, elapsed=1.0, fresh=None):
        batch = Batch(np.zeros(len(values), int) if assets is None else assets)
        times = batch.count(self.frames) - 1
        elapsed = np.where(times == 0, 1e9, elapsed)
        fresh = ~np.isnan(values) if fresh is None else fresh
        readings = values * [s.deviation for s in self.sensors] + [s.mean for s in self.sensors]
        inputs, verdict = self.monitor.step(batch, times, elapsed, readings, values, fresh)
        seen = SimpleNamespace(**vars(inputs) | vars(verdict))
        seen.anomaly, seen.drift, seen.fault = verdict.anomaly, verdict.drift, verdict.fault
        seen.severity = verdict.severities.max(axis=1)
        seen.events = sorted(verdict.events, key=lambda e: (e.asset, e.time))
        seen.story = [(event.kind, event.state) for event in seen.events]
        starts = [e for e in seen.events if (e.kind, e.state) == ("sensor_fault", "start")]
        seen.faulty = list(dict.fromkeys(name for event in starts for name in event.sensors))
        return seen
