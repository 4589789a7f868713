"""From a history to the arrays that models learn from.

Readings are held as the gateway would hold them, cleared of spikes, and standardised. A *channel*
is one column of the result: a sensor's z-score, or the sine or cosine of an angle.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge.batch import Batch
from edge.engine.channels import Channels
from edge.engine.holding import Holding
from edge.memory import Memory
from edge.sensor import Sensor
from trainer.dataset.allocator import reuse_freed_memory
from trainer.dataset.threads import parallel_map
from trainer.history.sensors.kinds import may_be_negative
from trainer.history.table import History, Note

HELD_OUT_SHARE = 0.2  # errors are measured on "the last fifth", as messages and the manual say
CHUNK_CELLS = 100_000  # keeps a stage's temporary arrays in the cache
SAMPLE_ROWS = 50_000  # enough for a quantile or a covariance
LARGE_STEP_QUANTILE = 0.9995

# A spike lies this many ranges outside the range of a sensor's readings, not counting this share at
# each end, and is over within this many rows. A longer excursion is taken to be real.
SPIKE_RANGES = 2.0
SPIKE_TRIM = 0.005
SPIKE_ROWS = 5

# A run is a series of equal readings. This share of a sensor's runs are of a usual length. It rests
# at a value if this share of its readings are in runs of that value, or if it repeats its lowest
# or highest reading.
USUAL_RUNS = 0.99
REST_SHARE = 0.02

# Zero is a sensor's bound if no reading is negative, though this share of them are within this many
# standard deviations of it. The tail of a quantity that could pass zero is thinner than that.
NEAR_ZERO_SHARE = 0.01
NEAR_ZERO = 0.5


@dataclass(frozen=True)
class Dataset:
    """T rows of N sensors in C channels. The rows are those of `history`.

    An argument named `sensors` holds indices into the N, in rising order.
    """

    history: History
    sensors: tuple[Sensor, ...]  # with their statistics
    spreads: np.ndarray  # [N] what a tolerance in percent is a share of
    channels: np.ndarray  # [T, C] float32, NaN where the last reading is too old to hold
    measured: np.ndarray  # [T, N] whether the value is a reading of that moment, not a held one
    elapsed: np.ndarray  # [T] seconds since the asset's previous row
    notes: tuple[Note, ...]
    labelled: np.ndarray | None = None  # [T] the rows that have a target to learn, if not all do

    @cached_property
    def owners(self) -> np.ndarray:
        """[C] the sensor that each channel belongs to."""
        return Channels(self.sensors).owners

    @cached_property
    def position(self) -> np.ndarray:
        """[T] each row's place in time, from 0 to 1, among the labelled rows of all assets."""
        times = self.history.times
        labelled = np.sort(times if self.labelled is None else times[self.labelled])
        return labelled.searchsorted(times) / len(labelled)

    @cached_property
    def held_out(self) -> np.ndarray:
        """[T] whether a row is among the latest, on which errors are measured."""
        return self.position >= 1 - HELD_OUT_SHARE

    @cached_property
    def reading_counts(self) -> np.ndarray:
        """[N] in how many rows each sensor was measured."""
        return self.measured.sum(axis=0)

    @cached_property
    def standard_deviations(self) -> np.ndarray:
        return np.array([sensor.deviation for sensor in self.sensors])

    @cached_property
    def extremes(self) -> np.ndarray:
        """[2, N] each sensor's lowest and highest z-score."""
        ends = [reduce(self.channels, axis=0) for reduce in (np.fmin.reduce, np.fmax.reduce)]
        return np.array(ends, float)[:, : len(self.sensors)]

    def encoding(self, sensors: np.ndarray) -> Channels:
        """The conversion between these sensors' values and their channels."""
        return Channels([self.sensors[index] for index in sensors])

    def others(self, sensors: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.sensors)), sensors)

    def columns(self, sensors: np.ndarray) -> np.ndarray:
        """The indices of these sensors' channels."""
        return np.flatnonzero(np.isin(self.owners, sensors))

    def inputs(self, sensors: np.ndarray) -> np.ndarray:
        """These sensors' channels, held values included."""
        return self.channels.take(self.columns(sensors), axis=1)

    def targets(self, sensors: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """These sensors' channels, NaN wherever they were not measured."""
        columns = self.columns(sensors)
        targets = self.channels[rows].take(columns, axis=1)
        targets[~self.measured[rows].take(self.owners[columns], axis=1)] = np.nan
        return targets

    def ranges(self, sensors: np.ndarray) -> dict[str, tuple[float, float]]:
        """The lowest and highest value in each sensor's unit; for an angle, the whole turn."""
        found = {}
        for index in sensors:
            sensor = self.sensors[index]
            low, high = (self.extremes[:, index] * sensor.deviation + sensor.mean).tolist()
            if sensor.kind == "angle":
                low, high = sensor.min or 0.0, (sensor.min or 0.0) + sensor.turn
            found[sensor.name] = (low, high)
        return found

    def usable_rows(
        self, inputs: np.ndarray | slice, stride: int, outputs: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Which of every `stride`-th row are worth fitting on, in time order.

        They have at least half the usual number of input channels, and any of the output sensors.
        """
        channels, fresh = self.channels[::stride], self.measured[::stride]
        present, measured = np.empty(len(channels), int), np.empty(len(channels), bool)
        for part in chunks(*channels.shape):
            present[part] = (~np.isnan(channels[part, inputs])).sum(axis=1)
            measured[part] = fresh[part, outputs].any(axis=1)
        rows = np.flatnonzero(measured & (present >= np.median(present[measured]) / 2))
        return rows[self.position[::stride][rows].argsort(kind="stable")]


def prepare(history: History, scales: dict[str, Sensor] | None = None) -> Dataset:
    """`scales` holds the sensors whose mean and standard deviation an earlier model has fixed."""
    reuse_freed_memory()
    shape = history.readings.shape
    holding = Holding(history.sensors, Memory(len(history.asset_names)))
    # Values are stored relative to a typical one, so that a large offset costs float32 no digits.
    origin = _typical_values(history)
    levels, measured = np.empty(shape, np.float32), np.empty(shape, bool)
    elapsed = np.empty(shape[0])
    for rows in chunks(*shape):
        batch = Batch(history.assets[rows])
        held = holding.step(batch, history.times[rows], history.readings[rows])
        levels[rows] = np.clip(held.levels - origin, -1e30, 1e30)
        measured[rows], elapsed[rows] = held.fresh, held.elapsed

    def describe(column: int) -> tuple[Sensor, float, int]:
        """The sensor with its statistics, its spread, and how many spikes were cleared from it."""
        sensor, readings = history.sensors[column], history.readings[:, column].copy()
        values = levels[:, column].astype(float) + origin[column]
        spikes = _spikes(values, sensor)
        values[spikes] = levels[spikes, column] = np.nan
        measured[spikes, column] = False
        if sensor.reports_changes:
            measured[:, column] = ~np.isnan(values)
        sensor, spread = _with_statistics(sensor, values)
        sensor = _with_runs(sensor, readings)
        sensor = replace(sensor, non_negative=_stops_at_zero(sensor, readings))
        if scales and sensor.name in scales:
            fixed = scales[sensor.name]
            sensor = replace(sensor, mean=fixed.mean, deviation=fixed.deviation)
        return sensor, spread, spikes.size

    sensors, spreads, notes = [], [], []
    for sensor, spread, spikes in parallel_map(describe, range(shape[1])):
        sensors.append(sensor)
        spreads.append(spread)
        if spikes:
            notes.append(Note(sensor.name, f"{spikes} wild readings", "read as missing"))

    encoder = Channels(sensors)
    channels = (
        np.empty((shape[0], len(encoder.owners)), np.float32) if encoder.angles.size else levels
    )

    def encode(rows: slice) -> None:
        channels[rows] = encoder.encode(levels[rows] + origin)

    parallel_map(encode, chunks(*shape))
    return Dataset(
        history, tuple(sensors), np.array(spreads), channels, measured, elapsed, tuple(notes)
    )


def chunks(rows: int, width: int) -> list[slice]:
    """Consecutive slices of the rows of a table, each small enough for the cache."""
    step = max(CHUNK_CELLS // max(width, 1), 64)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _typical_values(history: History) -> np.ndarray:
    sample = np.ma.masked_invalid(history.readings[:: max(len(history.times) // 200, 1)])
    counters = [sensor.kind == "counter" for sensor in history.sensors]
    return np.where(counters, 0.0, np.ma.median(sample, axis=0).filled(0.0))


def _spikes(values: np.ndarray, sensor: Sensor) -> np.ndarray:
    """The rows of brief excursions far outside everything else that the sensor read.

    >>> _spikes(np.array([20.0, 21, 22] * 20 + [999, 21]), Sensor("t"))
    array([60])
    """
    sample = _sample(values)
    trimmed = max(int(SPIKE_TRIM * len(sample)), SPIKE_ROWS)
    if sensor.kind in ("state", "angle") or len(sample) < 8 * trimmed:
        return np.empty(0, int)
    low, high = np.sort(sample)[[trimmed, -trimmed - 1]]
    margin = SPIKE_RANGES * (high - low) or np.inf
    rows = np.flatnonzero((values < low - margin) | (values > high + margin))
    runs = np.cumsum(np.diff(rows, prepend=-2) > 1)
    return rows[np.bincount(runs)[runs] <= SPIKE_ROWS]


def _with_statistics(sensor: Sensor, values: np.ndarray) -> tuple[Sensor, float]:
    """The sensor with its mean, standard deviation, range and steps; and its spread.

    The spread is the standard deviation, or the interquartile range if that is smaller and not 0.
    """
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return sensor, 1.0
    if sensor.kind == "angle":
        turn = sensor.turn
        mean = np.angle(np.exp(2j * np.pi * values / turn).mean()) * turn / (2 * np.pi) % turn
        offsets, steps = (
            (x + turn / 2) % turn - turn / 2 for x in (values - mean, np.diff(values))
        )
    else:
        mean = values.mean()
        offsets, steps = values - mean, np.diff(values)
    deviation = _rms(offsets) or 1.0
    quartiles = np.percentile(_sample(offsets), [25, 75])
    spread = min(deviation, float(quartiles[1] - quartiles[0]) or deviation)
    sensor = replace(sensor, mean=float(mean), deviation=deviation, noise=_rms(steps))
    seen = (float(values.min()), float(values.max()))
    large_step = float(np.quantile(np.abs(_sample(steps)), LARGE_STEP_QUANTILE))
    return replace(sensor, seen=seen, large_step=large_step), spread


def _stops_at_zero(sensor: Sensor, readings: np.ndarray) -> bool:
    """Whether the sensor, with its statistics, measures something that cannot be negative.

    A temperature or a difference can be, however close to zero it has stayed.
    """
    readings = readings[np.isfinite(readings)]
    if may_be_negative(sensor) or sensor.kind != "level":
        return False
    if not readings.size or readings.min() < 0:
        return False
    near = np.mean(readings <= NEAR_ZERO * sensor.deviation) >= NEAR_ZERO_SHARE
    return sensor.non_negative or bool(near) or 0.0 in sensor.rests


def _with_runs(sensor: Sensor, readings: np.ndarray) -> Sensor:
    """The sensor with how long it repeats a reading, from which the gateway knows a stuck one.

    >>> _with_runs(Sensor("power"), np.array([*range(1, 99), 7, 7, *[0.0] * 50])).rests
    (0.0,)
    """
    readings = readings[np.isfinite(readings)]
    starts = np.flatnonzero(np.diff(readings, prepend=np.nan) != 0)
    values, lengths = readings[starts], np.diff(starts, append=len(readings))
    repeated, which = np.unique(values[lengths > 1], return_inverse=True)
    totals = np.bincount(which, lengths[lengths > 1], len(repeated))
    saturated = np.isin(repeated, [values.min(), values.max()] if len(values) else [])
    rests = repeated[(totals >= REST_SHARE * len(readings)) | saturated]
    resting = np.isin(values, rests)
    others = lengths if resting.all() else lengths[~resting]
    return replace(
        sensor,
        usual_run=float(np.ceil(np.quantile(others, USUAL_RUNS))) if len(others) else 0.0,
        rests=tuple(rests.tolist()),
        longest_rest=float(lengths[resting].max(initial=0)),
    )


def _sample(values: np.ndarray) -> np.ndarray:
    sample = values[:: len(values) // SAMPLE_ROWS + 1]
    return sample[~np.isnan(sample)]


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(values @ values / len(values)))
