"""A history as the models see it: held as the gateway would hold it, scaled, and free of spikes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge.batch import Batch, Memory
from edge.engine.channels import Channels
from edge.engine.holding import Holding
from edge.sensor import Sensor
from trainer.history.table import History, Note
from trainer.statistics import describe, spikes

HELD_OUT = 0.2  # the share of rows, the latest, on which errors are measured
CHUNK_CELLS = 100_000  # keeps a stage's temporary arrays in the cache


@dataclass(frozen=True)
class Examples:
    """T rows of N sensors in C channels, with the rows of `history`."""

    history: History
    sensors: tuple[Sensor, ...]  # with their statistics
    spreads: np.ndarray  # [N] what a tolerance in percent is a share of
    channels: np.ndarray  # [T, C] float32, NaN where stale
    true: np.ndarray  # [T, N] whether the value is a measurement of that moment
    elapsed: np.ndarray  # [T]
    notes: tuple[Note, ...]
    judged: np.ndarray | None = None  # [T] the rows that can show an error, if not all

    @cached_property
    def owners(self) -> np.ndarray:
        return Channels(self.sensors).owners

    @cached_property
    def position(self) -> np.ndarray:
        """[T] each row's place in time, from 0 to 1, among the judged rows of all assets."""
        times = self.history.times
        judged = np.sort(times if self.judged is None else times[self.judged])
        return judged.searchsorted(times) / len(judged)

    @cached_property
    def later(self) -> np.ndarray:
        return self.position >= 1 - HELD_OUT

    @cached_property
    def deviations(self) -> np.ndarray:
        return np.array([sensor.deviation for sensor in self.sensors])

    def channels_of(self, sensors: np.ndarray) -> Channels:
        return Channels([self.sensors[index] for index in sensors])

    def others(self, sensors: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.sensors)), sensors)

    def columns(self, sensors: np.ndarray) -> np.ndarray:
        """The channels of some sensors, which are given in rising order."""
        return np.flatnonzero(np.isin(self.owners, sensors))

    @cached_property
    def extremes(self) -> np.ndarray:
        """[2, N] each sensor's lowest and highest offset, in deviations."""
        ends = [reduce(self.channels, axis=0) for reduce in (np.fmin.reduce, np.fmax.reduce)]
        return np.array(ends, float)[:, : len(self.sensors)]

    def ranges(self, sensors: np.ndarray) -> dict[str, tuple[float, float]]:
        """In each sensor's unit; an angle's is the whole turn."""
        found = {}
        for index in sensors:
            sensor = self.sensors[index]
            low, high = (self.extremes[:, index] * sensor.deviation + sensor.mean).tolist()
            if sensor.kind == "angle":
                low, high = sensor.min or 0.0, (sensor.min or 0.0) + sensor.turn
            found[sensor.name] = (low, high)
        return found

    def learnable(
        self, inputs: np.ndarray | slice, stride: int, outputs: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Which of every `stride`-th row are worth fitting on, in time order.

        They have half as many of the input channels as is usual, and any of the output sensors.
        """
        present = (~np.isnan(self.channels[::stride][:, inputs])).sum(axis=1)
        measured = self.true[::stride][:, outputs].any(axis=1)
        rows = np.flatnonzero(measured & (present >= np.median(present[measured]) / 2))
        return rows[self.position[::stride][rows].argsort(kind="stable")]

    def targets(self, sensors: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The channels of some sensors, NaN wherever they were not measured."""
        columns = self.columns(sensors)
        targets = self.channels[rows].take(columns, axis=1)
        targets[~self.true[rows].take(self.owners[columns], axis=1)] = np.nan
        return targets


def chunks(rows: int, width: int) -> list[slice]:
    step = max(CHUNK_CELLS // max(width, 1), 64)
    return [slice(start, start + step) for start in range(0, rows, step)]


def prepare(history: History, scales: dict[str, Sensor] | None = None) -> Examples:
    """`scales` holds the sensors whose mean and deviation an earlier model has fixed."""
    shape = history.readings.shape
    holding = Holding(history.sensors, Memory(len(history.asset_names)))
    # Single precision is taken about a typical value, so that a large offset costs no digits.
    origin = _typical(history)
    levels, true = np.empty(shape, np.float32), np.empty(shape, bool)
    elapsed = np.empty(shape[0])
    for rows in chunks(*shape):
        batch = Batch(history.assets[rows])
        held = holding.step(batch, history.times[rows], history.readings[rows])
        levels[rows] = np.clip(held.levels - origin, -1e30, 1e30)
        true[rows], elapsed[rows] = held.fresh, held.elapsed

    sensors, spreads, notes = [], [], []
    for column, sensor in enumerate(history.sensors):
        values = levels[:, column].astype(float) + origin[column]
        wild = spikes(values, sensor)
        if wild.size:
            values[wild] = levels[wild, column] = np.nan
            true[wild, column] = False
            notes.append(Note(sensor.name, f"{wild.size} wild readings", "read as missing"))
        if sensor.reports_changes:
            true[:, column] = ~np.isnan(values)
        sensor, spread = describe(sensor, values)
        if scales and sensor.name in scales:
            fixed = scales[sensor.name]
            sensor = replace(sensor, mean=fixed.mean, deviation=fixed.deviation)
        sensors.append(sensor)
        spreads.append(spread)

    encoder = Channels(sensors)
    channels = (
        np.empty((shape[0], len(encoder.owners)), np.float32) if encoder.angles.size else levels
    )
    for rows in chunks(*shape):
        channels[rows] = encoder.encode(levels[rows] + origin)
    return Examples(
        history, tuple(sensors), np.array(spreads), channels, true, elapsed, tuple(notes)
    )


def _typical(history: History) -> np.ndarray:
    sample = np.ma.masked_invalid(history.readings[:: max(len(history.times) // 200, 1)])
    counters = [sensor.kind == "counter" for sensor in history.sensors]
    return np.where(counters, 0.0, np.ma.median(sample, axis=0).filled(0.0))
