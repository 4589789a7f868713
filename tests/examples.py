"""Small histories whose truth the tests know."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from edge.sensor import Sensor
from trainer.history.table import History

PERIOD = 60.0


def ar1(rows, seed, memory=0.95):
    """An autocorrelated signal of unit variance."""
    noise = np.random.default_rng(seed).standard_normal(rows + 200)
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[200:]


def history_of(columns, **described):
    """`described` gives the fields of any sensor that is not a plain level."""
    readings = np.column_stack(list(columns.values())).astype(float)
    rows = len(readings)
    sensors = tuple(
        Sensor(name, **{"interval": PERIOD, "stale_after": 3 * PERIOD, **described.get(name, {})})
        for name in columns
    )
    times = 1.7e9 + PERIOD * np.arange(rows)
    return History(sensors, readings, times, True, PERIOD, "UTC", np.zeros(rows, int))


def pairs(rows=2000):
    """a2 follows a, b2 mirrors b, and nothing follows lone."""
    a, b, lone = (ar1(rows, seed) for seed in range(3))
    noise = np.random.default_rng(9).normal(0, 0.05, (2, rows))
    return {
        "a": 20 + a,
        "a2": 50 + 4 * (a + noise[0]),
        "b": 5 + b,
        "b2": 7 - 2 * (b + noise[1]),
        "lone": lone,
    }


def part(history, rows=slice(None), only=None):
    """A copy of some rows, in which the sensors not named in `only` never report."""
    readings = history.readings[rows].copy()
    if only is not None:
        readings[:, [name not in only for name in history.names]] = np.nan
    return replace(
        history, readings=readings, times=history.times[rows], assets=history.assets[rows]
    )


def names(sensors):
    return [sensor.name for sensor in sensors]
