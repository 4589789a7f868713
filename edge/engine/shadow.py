"""The real error of each virtual sensor, from whatever true readings still arrive.

Running with the virtual sensors still plugged in is called a shadow run. Their recent error is an
exponentially weighted moving average (EWMA) of squared errors, with hysteresis on its limit:

    recent = (1 - w) * recent + w * (error / promised error)^2

Errors here are always the uncorrected estimate's, so corrections cannot flatter them. Nor can
screening: a disputed reading counts in the total error. But a run of equal readings is kept apart
until it ends, so that all of it can be discarded if the channel turns out to be stuck.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np

from edge.batch import Batch, own
from edge.engine.features import DAY
from edge.engine.records import Quality
from edge.engine.screening import Screened
from edge.engine.settings import ShadowSettings
from edge.engine.targets import Targets
from edge.memory import Memory
from edge.sensor import Sensor

LONGEST_COVER = 3600.0  # seconds that one reading stands for, so that an outage counts as no test


@dataclass(frozen=True)
class Comparison:
    """Estimates against true readings. Arrays are [frames, virtual sensors]."""

    out_of_tolerance: np.ndarray  # the recent error is over its limit
    weights: np.ndarray  # w above; 0 where there is no reading
    ratios: np.ndarray  # the squared error over the promised one


class Shadow:
    """Keeps each virtual sensor's total and recent error."""

    def __init__(
        self,
        virtual: Sequence[Sensor],
        targets: Targets,
        keys: Sequence[str],
        period: float,
        memory: Memory,
        settings: ShadowSettings,
    ) -> None:
        """`keys` name each sensor with its model, to which being out of tolerance belongs."""
        self._virtual, self._period, self._settings = virtual, period, settings
        self._targets, self._profile = targets, memory.profile
        # The sum of squared errors, their count and the recent error, before the present run.
        self._sums = memory.allocate("shadow_sums", 3, len(virtual))
        # When it ends, the run makes each sum (1 - lost) * sum + added. This holds (lost, added).
        self._run = memory.allocate("shadow_run", 2, 3, len(virtual))
        self._run_before = memory.allocate("shadow_run_before", 2, 3, len(virtual))
        self._run_disputed = memory.allocate("shadow_run_disputed", len(virtual))
        self._latched = memory.allocate_lasting("shadow_latched", keys)
        self._filled = memory.allocate("shadow_filled", len(virtual))  # the EWMA of ones
        self._since_doubt = memory.allocate("shadow_since_doubt", 3, len(virtual))
        self._frames_without_doubt = memory.allocate("shadow_calm", len(virtual))
        self._unplugged = memory.allocate("shadow_unplugged", 2, len(virtual))  # good, and all
        self._cover = memory.allocate("shadow_cover", 2, len(virtual))  # seconds, and readings

    def out_of_tolerance(self, batch: Batch) -> np.ndarray:
        """As the true readings before this batch showed."""
        return batch.read(self._latched) > 0

    def step(
        self, batch: Batch, screened: Screened, comparable: np.ndarray, promises: np.ndarray
    ) -> Comparison:
        """Compares the readings with the estimates that are `comparable`, and their `promises`."""
        settings = self._settings
        read = ~np.isnan(screened.errors) & comparable
        squares = np.where(read, screened.errors, 0.0) ** 2
        periods = np.maximum(screened.gaps / self._period, 1)
        weights = np.minimum(periods / settings.recent_periods, 1 / settings.recent_readings)
        weights *= read & ~screened.ignored
        covered = np.minimum(screened.gaps, max(self._period, LONGEST_COVER))
        batch.scan(self._cover, 1.0, np.stack((covered * read, read), axis=1))
        ratios = np.minimum(squares / promises**2, settings.largest_error**2)

        terms = np.zeros((batch.size, *self._run.shape[1:]), like=weights)
        terms[:, 0, 2], terms[:, 1] = weights, np.stack((squares, read, weights * ratios), axis=1)
        goes_on = ~(screened.changed | screened.stuck)[:, None, None]
        run = batch.scan(self._run, (1 - terms[:, :1]) * goes_on, terms)
        ended = batch.previous(self._run_before, run) * screened.changed[:, None, None]
        sums = batch.scan(self._sums, 1 - ended[:, 0], ended[:, 1])
        batch.hold(self._run_disputed, screened.wild, ~np.isnan(screened.errors))
        recent = (1 - run[:, 0, 2]) * sums[:, 2] + run[:, 1, 2]
        filled = batch.scan(self._filled, 1 - weights, weights)
        # The EWMA starts from 0. With enough readings, it is taken as the mean of those so far.
        enough = sums[:, 1] + run[:, 1, 1] >= settings.least_readings
        over = recent > settings.raise_above**2 * np.where(enough & (filled > 0), filled, 1)
        within = (recent < settings.clear_below**2 * filled) & (filled > settings.verifying_weight)
        latched = batch.hold(self._latched, over, over | within)
        return Comparison(latched > 0, weights, ratios)

    def verified(
        self,
        batch: Batch,
        comparison: Comparison,
        doubtful: np.ndarray,
        doubt: np.ndarray,
        renewed: np.ndarray | bool,
    ) -> np.ndarray:
        """Whether the readings taken while an estimate was `doubtful` show it to be right.

        They count only while the `doubt` is not much larger than it was for them, and they are
        forgotten once it has been absent for as long as the recent error looks back, or is
        `renewed` by a fresh cause.
        """
        weights = comparison.weights * doubtful
        calm = batch.scan(self._frames_without_doubt, ~doubtful, 1.0 * ~doubtful)
        keep = ((1 - weights) * ((calm < self._settings.recent_periods) > renewed))[:, None]
        terms = np.stack(
            (weights * comparison.ratios, weights * np.maximum(doubt, 1), weights), axis=1
        )
        return self._verifies(batch.scan(self._since_doubt, keep, terms).swapaxes(0, 1), doubt)

    def verify_late(
        self, asset: int, comparison: Comparison, doubts: np.ndarray, calm: np.ndarray
    ) -> None:
        """As `verified`, for late readings whose estimates were in these `doubts`, or 0.

        Since then, the doubt has been absent for `calm` periods.
        """
        weights = comparison.weights * (doubts > 0) * (calm < self._settings.recent_periods)
        terms = np.vstack((comparison.ratios, np.nan_to_num(doubts), np.ones(doubts.shape)))
        self._since_doubt[asset] += weights * (terms - self._since_doubt[asset])

    def restart(self, asset: int, counts: np.ndarray, errors: np.ndarray) -> None:
        """Sensors with `counts` have a new estimate, with RMS `errors` on so many readings."""
        totals = self._sums, self._run, self._run_before, self._filled, self._unplugged
        for array in (*totals, self._cover, self._since_doubt, self._latched):
            array[asset][..., counts > 0] = 0
        self._sums[asset, :2] += counts * errors**2, counts

    def still_in_doubt(self, asset: int, doubtful: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """Which `doubtful` estimates no readings have verified, and which they have shown wrong."""
        wrong = self._latched[asset] > 0
        return doubtful & ~self._verifies(self._since_doubt[asset], doubt) | wrong

    def count_qualities(
        self, batch: Batch, screened: Screened, qualities: np.ndarray, muted: np.ndarray | None
    ) -> None:
        """Counts the `qualities` that the estimates would have had in place of the readings."""
        measured = screened.measured if muted is None else screened.measured & ~muted[:, None]
        counted = np.stack((measured & (qualities == Quality.GOOD), measured), axis=1)
        batch.scan(self._unplugged, 1.0, 1.0 * counted)

    def report(self, asset: int) -> dict[str, dict[str, float | int | None]]:
        """For each sensor that has had a true reading, its RMS error so far in its own unit, the
        days that those readings cover, and the share of them at which its estimate was good."""
        totals = self._sums[asset] + self._run[asset, 1] * (1 - self._run_disputed[asset])
        tolerances = own(self._targets.tolerance_in_unit, self._profile(asset)).tolist()
        intervals = self._cover[asset, 0] / np.maximum(self._cover[asset, 1], 1)
        return {
            sensor.name: {
                "readings": int(count),
                "days": round(float(count * interval) / DAY, 3),
                "error": float(np.sqrt(squares / count) * sensor.deviation),
                "tolerance": None if isnan(tolerance) else tolerance,
                "good_unplugged": float(good / frames) if frames else None,
            }
            for sensor, tolerance, squares, count, good, frames, interval in zip(
                self._virtual,
                tolerances,
                *totals[:2],
                *self._unplugged[asset],
                intervals,
                strict=True,
            )
            if count
        }

    def _verifies(self, since_doubt: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        ratio, doubt_then, weight = since_doubt
        right = (weight > self._settings.verifying_weight) & (ratio <= weight)
        return right & (doubt * weight <= self._settings.doubt_growth * doubt_then)
