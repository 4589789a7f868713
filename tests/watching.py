"""A small plant of known truth, and the monitor run over it in z-scores."""

from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.monitor import Monitor
from edge.sensor import Sensor
from tests.examples import ar1
from trainer.calibration.monitor.reference import build_reference

# Four sensors follow cause a, four follow cause b, and nothing tells of the last.
NAMES = ("a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4", "lone")
A, B, LONE = slice(0, 4), slice(4, 8), 8


def plant(rows, seed=1):
    a, b, lone = (ar1(rows, 10 * seed + cause, 0.9) for cause in range(3))
    noise = np.random.default_rng(seed).normal(0, 0.1, (rows, len(NAMES)))
    return np.column_stack([a] * 4 + [b] * 4 + [lone]) + noise


def sensors_of(names=NAMES, **described):
    return tuple(Sensor(name, stale_after=3.0, **described.get(name, {})) for name in names)


def reference_of(history, sensors, seed=0):
    return build_reference(history, np.r_[1e9, np.ones(len(history) - 1)], sensors, 1.0, seed)


@cache
def usual_reference():
    return reference_of(plant(5000, seed=0), sensors_of())


@dataclass
class Watched:
    """One asset, with a frame every second. Successive calls carry on where the last stopped."""

    reference: dict = field(default_factory=usual_reference)
    sensors: tuple = field(default_factory=sensors_of)
    capacity: int = 1
    period: float = 1.0

    def __post_init__(self):
        self.memory, self.frames = Memory(self.capacity), np.zeros(self.capacity)
        self.monitor = Monitor(self.reference, self.sensors, ["virtual"], self.period, self.memory)

    @classmethod
    def trained_on(cls, history, **described):
        sensors = sensors_of(NAMES[: history.shape[1]], **described)
        return cls(reference_of(history, sensors), sensors)

    def __call__(self, values, *, assets=None, strayed=False, elapsed=1.0, fresh=None):
        rows = len(values)
        batch = Batch(np.zeros(rows, int) if assets is None else assets)
        times = batch.count(self.frames) - 1
        elapsed = np.where(times == 0, 1e9, elapsed)
        fresh = ~np.isnan(values) if fresh is None else fresh
        inputs = self.monitor.screen(batch, times, elapsed, values, fresh)
        strayed = np.broadcast_to(strayed, rows)[:, None]
        verdict = self.monitor.watch(batch, times, elapsed, inputs, strayed)
        seen = SimpleNamespace(**vars(inputs) | vars(verdict))
        seen.events = sorted(inputs.events + verdict.events, key=lambda e: (e.asset, e.time))
        seen.story = [(event.kind, event.state) for event in seen.events]
        seen.faulty = [e.sensors[0] for e in inputs.events if e.state == "start"]
        return seen
