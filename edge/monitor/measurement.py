"""Measures frames against the monitor's model: stand-ins, innovations, averages and scores.

A stand-in is the value that replaces a stale or faulty sensor's reading: its conditional mean given
the other sensors, plus the offset that it has lately had from that mean. Nothing is decided here.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, take
from edge.memory import Memory
from edge.monitor.filters import ANOMALY, Bias, Filters, Timing
from edge.monitor.isolation import TESTED, Evidence
from edge.monitor.model import (
    ABSENT,
    INNOVATION,
    LEVEL,
    READING,
    RETURNED,
    Gaussian,
    MonitorModel,
)
from edge.monitor.normals import Models
from edge.monitor.patterns import Gaussians
from edge.monitor.rules import Checks
from edge.sensor import Sensor
from edge.tracing.arrays import speculate


@dataclass(frozen=True)
class Measured:
    """Some frames and all that is known of them. Arrays are [frames] or [frames, sensors]."""

    assets: np.ndarray
    timing: Timing
    checks: Checks
    modes: np.ndarray  # the nearest trained mode
    codes: np.ndarray  # whether each sensor is absent or rounded, as the model's codes say
    out: np.ndarray  # stale or faulty
    values: np.ndarray  # z-scores less the mode's mean, with stand-ins where `out`
    bias: np.ndarray  # the slow EWMA of `values`
    vectors: np.ndarray  # [4, frames, sensors] the model's, up to LEVEL
    evidence: Evidence
    scores: np.ndarray  # [3, frames] of an anomaly, the SHIFT and the LEVEL; 1 is the limit
    at_accepted_level: np.ndarray  # the LEVEL would be drift, had it not been accepted


class Measurement:
    """Keeps each asset's averages, and what an operator has accepted as normal for it."""

    def __init__(self, models: Models, sensors: Sequence[Sensor], memory: Memory) -> None:
        self._models, self._profile = models, memory.profile
        settings, modes, count = models.settings, models.mode_count, len(sensors)
        self.gaussians = Gaussians(models, np.array([sensor.deviation for sensor in sensors]))
        self.filters = Filters(count, memory.section("filters"), settings)
        self._bias = Bias.of_plant(modes, count, memory.section("bias"), settings)
        self._offsets = Bias.of_residuals(modes, count, memory.section("offsets"), settings)
        self._absent = memory.allocate("absent", count)
        self.accepted_noise = memory.allocate("accepted_noise")  # as a share of the trained noise
        self.accepted_level = memory.allocate("accepted_level", modes, count)

    def step(
        self,
        batch: Batch,
        model: MonitorModel,
        timing: Timing,
        checks: Checks,
        isolated: np.ndarray,
        learn: np.ndarray,
    ) -> Measured:
        """`isolated` sensors are left out. The slow averages learn only where `learn` [frames]."""
        due, shape = timing.due, checks.scores.shape
        out, codes = checks.unusable | isolated, np.where(isolated, np.int8(ABSENT), checks.codes)
        speculate(codes)
        any_out, absent, sampled = out.any(), codes == ABSENT, due[:, None]
        # 1 for a sensor that was late in the previous sample, and 2 for one that was out.
        before = batch.lagged(self._absent, ~sampled, sampled * (absent + 1.0 * out))
        speculate(before)
        codes[(before > 0) & ~absent] = RETURNED
        modes = model.modes_of(checks.scores, ~out if any_out else None)
        groups = list(self.gaussians.groups(batch, model, modes, codes if codes.any() else None))

        values = checks.scores - take(model.means, model.mode_indices(modes))
        residuals, errors = np.empty(shape, like=values), np.empty(shape, like=values)
        for rows, gaussian in groups:
            residuals[rows] = gaussian.reading_residuals(values[rows], absent[rows])
            errors[rows] = gaussian.errors
        learn = sampled & learn[:, None]
        _, offsets = self._offsets.step(batch, modes, residuals, learn & ~absent)
        residuals -= offsets
        if any_out:
            values = values - residuals * out

        mean, bias = self._bias.step(batch, modes, values, learn)
        restarts = self.filters.restarts(batch, timing, modes)
        anew = restarts[:, None] | ((before > 1) & ~out)
        regressors = self.filters.regressors(batch, due, anew, values, bias)
        innovations = np.empty(shape, like=values)
        for rows, gaussian in groups:
            innovations[rows] = gaussian.innovations(values[rows], regressors[rows])
        vectors = self.filters.vectors(batch, timing, restarts, values, mean, innovations)
        at_accepted_level = np.zeros(batch.size, bool)
        if (accepted := batch.read_at(self.accepted_level, modes)).any():
            nearest, at_accepted_level = self._nearest_on_the_way(
                batch, model, modes, vectors[LEVEL], accepted
            )
            vectors[LEVEL] -= nearest

        whitened = np.empty(vectors.shape, like=values)
        contributions = np.empty((2, *shape), like=values)
        for rows, gaussian in groups:
            whitened[:, rows] = part = gaussian.whitened(vectors[:, rows])
            contributions[:, rows] = gaussian.standardised_residuals(part[TESTED], TESTED) ** 2
        if (noise := batch.read(self.accepted_noise)).any():
            whitened /= 1 + noise[:, None]
            contributions /= (1 + noise[:, None]) ** 2
        statistics = self.filters.statistics(batch, due, restarts, whitened, model.count)
        distances = (whitened[TESTED] ** 2).sum(axis=2)
        evidence = Evidence(contributions, distances, residuals, errors, offsets, model)
        scores = np.exp((statistics - model.score_limits.reshape(3, -1)) / 2)
        # One sensor of many barely moves the distance, so being far over its own limit also counts.
        worst = (contributions[INNOVATION] / model.sensor_limits[INNOVATION]).max(axis=1)
        scores[ANOMALY] = np.maximum(scores[ANOMALY], np.sqrt(worst) / 2)
        return Measured(
            batch.assets,
            timing,
            checks,
            modes,
            codes,
            out,
            values,
            mean,
            vectors,
            evidence,
            scores,
            at_accepted_level,
        )

    def gaussian(self, frames: Measured, row: int) -> Gaussian:
        """The distributions that one frame was measured against."""
        return self.gaussians.of(
            self._profile(frames.assets[row]), frames.modes[row], frames.codes[row]
        )

    def without(self, frames: Measured, row: int, out: np.ndarray) -> Evidence:
        """One frame's residuals and errors, had the sensors in `out` been left out of it."""
        mode, codes = frames.modes[row], np.where(out, np.int8(ABSENT), frames.codes[row])
        profile = self._profile(frames.assets[row])
        gaussian, offsets = self.gaussians.of(profile, mode, codes), frames.evidence.offsets[row]
        model = self._models.of(profile)
        values = frames.checks.scores[row] - model.means[mode]
        residuals = gaussian.reading_residuals(values, codes == ABSENT) - offsets
        return frames.evidence._replace(
            residuals=residuals, errors=gaussian.errors, offsets=offsets, model=model
        )

    def move(self, asset: int, mode: int, bias: np.ndarray) -> None:
        """Measures the asset's later frames in `mode` from another bias."""
        self._bias.set(asset, mode, bias)
        gaussian = self.gaussians.of(self._profile(asset), mode)
        self._offsets.set(asset, mode, gaussian.residuals(bias, READING))
        self.filters.restart(asset)

    def forget_offset(self, asset: int, sensor: int) -> None:
        """Measures a sensor from its trained relation to the others again."""
        self._offsets.forget(asset, sensor)

    def _nearest_on_the_way(
        self,
        batch: Batch,
        model: MonitorModel,
        modes: np.ndarray,
        levels: np.ndarray,
        accepted: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The point nearest to each level on the line from the trained level to the accepted one,
        and whether that point is far enough from the trained level to be drift."""
        shares, lengths = np.empty((2, len(levels)), like=levels)
        for rows, gaussian in self.gaussians.groups(batch, model, modes, None):
            level, way = (gaussian.whitened_level(each[rows]) for each in (levels, accepted))
            lengths[rows] = (way * way).sum(axis=1)
            shares[rows] = ((level * way).sum(axis=1) / (lengths[rows] + 1e-12)).clip(0, 1)
        scores = shares * np.sqrt(lengths / model.count / np.exp(model.score_limits[-1]))
        return shares[:, None] * accepted, scores > model.settings.clear_below
