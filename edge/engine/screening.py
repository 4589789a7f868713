"""Which readings of a virtual sensor are measurements.

A virtual sensor may be moved or unplugged while its logger goes on sending: one wild value, or 0 or
the last value for ever. But its estimate may be wrong too, so a large error alone proves nothing.
What counts is how far a run of equal readings has departed from the estimate:

    departure = min(|error|, |error - error of the last reading before the run|)

The error is the reading less the estimate. A reading is believed unless it is one of these:

    disputed   Its departure is large (innovation gating). It is published, with a band that reaches
               the estimate, but corrects nothing. A different reading with a like error has a small
               departure, and so bears it out. A reading that has long repeated is disputed at a
               departure of a few promised errors, however wide the estimate's band is.
    flatlined  Its run is far longer than any usual one at that value. The estimate is published
               instead, or if that is unreliable the reading is disputed. This never applies
               to a value at which the sensor rests, if that is a state or near an end of its range.
    stuck      It is disputed, and its run is too long, or the run's CUSUM of departures too high.
               The estimate is published, and a sensor fault is open, until the reading changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch
from edge.engine.channels import Channels
from edge.engine.records import Values
from edge.engine.settings import ScreeningSettings
from edge.events import Detail, Event, Severity
from edge.memory import Memory
from edge.monitor.episodes import Conditions, Description, Episodes, EpisodeSettings, OpenEpisodes
from edge.sensor import Sensor


@dataclass(frozen=True)
class Screened:
    """Arrays are [frames, virtual sensors], but for `severity`."""

    measured: np.ndarray  # there is a reading to publish
    errors: np.ndarray  # the reading less the estimate, in standard deviations; NaN if stuck
    disputed: np.ndarray  # the reading is disputed or flatlined
    wild: np.ndarray  # as `disputed`, unless that is during a rest that has not flatlined
    stuck: np.ndarray  # the channel is stuck
    ignored: np.ndarray  # the channel is stuck or flatlined
    changed: np.ndarray  # a reading begins a new run
    gaps: np.ndarray  # seconds between the last two readings
    severity: np.ndarray  # [frames] the highest Severity of the open sensor faults, or 0
    events: list[Event]


class Screening:
    """Judges the readings of `sensors`. One outside the z-scores `plausible` is never published."""

    def __init__(
        self,
        sensors: Sequence[Sensor],
        plausible: np.ndarray,
        period: float,
        memory: Memory,
        settings: ScreeningSettings,
    ) -> None:
        self._sensors, self._plausible = sensors, plausible
        self._period, self._settings = period, settings
        self._channels, count = Channels(sensors), len(sensors)
        self._stale_after = np.array([sensor.stale_after for sensor in sensors])
        self._seen = np.array([sensor.usual_range for sensor in sensors]).T
        rests = [_rests(sensor) for sensor in sensors]
        self._rests = np.full((max(map(len, rests)), 1, count), np.nan)
        for column, values in enumerate(rests):
            self._rests[: len(values), 0, column] = values
        runs = [(s.usual_run or settings.assumed_run, s.longest_rest or np.inf) for s in sensors]
        limits = settings.run_factor * np.array(runs)
        self._run_limit, self._rest_limit = limits[:, 0], limits.max(axis=1)
        self._is_state = np.array([bool(sensor.states) for sensor in sensors])
        # A state's estimate is either right or a whole state out, so departures do not add up.
        self._slack = np.where(self._is_state, np.inf, settings.cusum_slack)

        self._last = memory.allocate("last", 2, count)  # the reading and its error
        self._before_run = memory.allocate("error_before_run", count)
        self._run = memory.allocate("run", count)
        self._cusum = memory.allocate("cusum", count)
        self._stuck = memory.allocate("stuck", count)
        self._age = memory.allocate("age", count)
        self._age_before = memory.allocate("age_before", count)
        self._gap = memory.allocate("gap", count)
        names = [sensor.name for sensor in sensors]
        self._faults = Episodes("sensor_fault", count, names, memory, EpisodeSettings())

    def open_episodes(self, asset: int) -> OpenEpisodes:
        """The asset's faults that have not ended."""
        return self._faults.open_episodes(asset)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        readings: np.ndarray,
        estimates: Values,
        reliable: np.ndarray,
        promises: np.ndarray,
    ) -> Screened:
        """Only an estimate that is `reliable` can show that a channel is stuck.

        The estimates' `promises` are in standard deviations.
        """
        channels, settings = self._channels, self._settings
        read = np.isfinite(readings)
        readings = np.where(read, readings, np.nan)
        offsets = channels.offsets(readings)
        ends, promised = batch.own(self._plausible), promises * channels.deviation
        plausible = (offsets >= ends[..., 0, :]) & (offsets <= ends[..., 1, :])
        errors = channels.difference(readings, estimates.values)

        rows = np.stack((readings, errors), axis=1)
        known = np.stack((read, plausible & ~np.isnan(errors)), axis=1)
        last_reading, last_error = batch.before(self._last, rows, known).swapaxes(0, 1)
        changed = read & (readings != last_reading)
        run = batch.scan(self._run, ~changed, read)
        moved = channels.difference(errors, batch.hold(self._before_run, last_error, changed))
        distance = np.minimum(np.abs(errors), np.abs(moved))
        departure = distance / np.maximum(estimates.bands, promised)

        resting = (readings == self._rests).any(axis=0)
        usual = (readings >= self._seen[0]) & (readings <= self._seen[1])
        limit = np.where(resting, self._rest_limit, self._run_limit * usual)
        limit = np.maximum(limit, settings.shortest_run)
        departed = departure > settings.disputed_above
        excess = np.fmax(departure - self._slack, 0) * reliable
        cusum = batch.scan(self._cusum, ~changed & (~read | (excess > 0)), excess)
        proven = (run >= limit) | (run >= settings.shortest_run) & (cusum > settings.cusum_limit)
        found = proven & (reliable & departed | read & ~plausible)
        stuck = batch.hold(self._stuck, found, found | changed) > 0
        # A plant may idle for any length of time, with its sensors at an end of their range.
        inside = np.minimum(readings - self._seen[0], self._seen[1] - readings)
        idle = resting & (self._is_state | (inside <= promised))
        flatlined = ~idle & (run >= settings.run_factor * limit)
        repeated = run >= np.maximum(self._run_limit, settings.shortest_run)
        outdated = repeated & (distance > settings.outdated_above * promised)
        measured = plausible & ~stuck & ~(flatlined & reliable)
        disputed = plausible & ~stuck & (departed | outdated | flatlined)

        ages, gaps = self._ages_and_gaps(batch, elapsed, read, run)
        silent = ages > settings.missed_readings * np.maximum(gaps, self._stale_after)
        conditions = Conditions((stuck & read) * np.int8(Severity.MEDIUM), ~stuck | silent)

        def describe(row: int, column: int) -> Description:
            return self._description(column, readings[row, column], estimates.values[row, column])

        severity, events = self._faults.step(
            batch, times, elapsed / self._period, conditions, describe, _ending
        )
        errors = np.where(plausible & ~stuck, errors / channels.deviation, np.nan)
        wild, severity = disputed & (~resting | flatlined), severity.max(axis=1)
        return Screened(
            measured,
            errors,
            disputed,
            wild,
            stuck,
            stuck | flatlined,
            changed,
            gaps,
            severity,
            events,
        )

    def _ages_and_gaps(
        self, batch: Batch, elapsed: np.ndarray, read: np.ndarray, run: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Seconds since each sensor's last reading, if it has had one, and between its last two."""
        ages = batch.scan(self._age, ~read, elapsed[:, None] * (~read & (run > 0)))
        waited = batch.previous(self._age_before, ages) + elapsed[:, None]
        return ages, batch.hold(self._gap, waited, read)

    def _description(self, column: int, reading: float, estimate: float) -> Description:
        sensor = self._sensors[column]
        expected = None if np.isnan(estimate) else float(estimate)
        message = (
            f"{sensor.name} is stuck at {reading:g}, as when a logger goes on sending for an "
            "unplugged sensor. Its readings are ignored, and its estimate is published."
        )
        detail = Detail(sensor.name, float(reading), expected, sensor.unit)
        return Description([column], message, (detail,))


def _rests(sensor: Sensor) -> tuple[float, ...]:
    """Where the history's runs are not known, a sensor may rest at its states and its bounds."""
    bounds = (bound for bound in (sensor.min, sensor.max) if bound is not None)
    return sensor.rests if sensor.usual_run else (*sensor.states, *bounds)


def _ending(sensors: tuple[str, ...]) -> str:
    return f"{sensors[0]} no longer repeats one value."
