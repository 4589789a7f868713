"""What a sensor shows by itself, by plain rules: it is silent, out of range, still, or rounded."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.memory import Memory
from edge.monitor.filters import Timing
from edge.monitor.model import ABSENT, ROUNDED, MonitorModel
from edge.monitor.normals import Models
from edge.sensor import Sensor
from edge.tracing.arrays import speculate

# A reading is frozen once it has stood still for this many periods longer than its longest rest in
# the history. It is stuck after this many times that rest, plus the same margin.
_FROZEN_AFTER, _STUCK_FACTOR = 16, 4
# A sensor that has rested this long in the history, as a set point does, may rest for any time.
_RESTS_BY_NATURE = 48
_LOSS_SPAN = 128  # frames, of the EWMA of how often a sensor's gaps begin
_ERROR_CODE = 100  # standard deviations; so far out, several devices may be wrong at once
# Readings count as rounded once the odds against so many round numbers in a row pass this.
_ROUNDING_ODDS = 1e4


class Cause(IntEnum):
    """Why a sensor is faulty."""

    NONE = 0
    SILENT = 1
    OUT_OF_RANGE = 2
    STUCK = 3
    DISAGREES = 4


class Checks(NamedTuple):
    """Arrays are [frames, sensors]."""

    readings: np.ndarray  # in the sensors' units; NaN where stale
    scores: np.ndarray  # z-scores; 0 where `unusable`
    unusable: np.ndarray  # stale or out of range
    causes: np.ndarray  # SILENT, OUT_OF_RANGE or NONE
    codes: np.ndarray  # ABSENT if unusable or late, else how it is ROUNDED, else 0
    unheard: np.ndarray  # periods without a reading, while other sensors reported
    rests: np.ndarray  # periods without a change
    frozen: np.ndarray  # at rest for longer than it ever was while working
    stuck: np.ndarray  # frozen so long that it is faulty even if no other sensor contradicts it


class _Limits(NamedTuple):
    """What follows from a model. Arrays have a first axis of frames if each has its own model."""

    model: MonitorModel
    frozen_after: np.ndarray  # [P] periods at rest
    stuck_after: np.ndarray  # [P]
    coarser: np.ndarray  # [Q, P] the steps that readings may come rounded to
    log_odds: np.ndarray  # [Q, P] against a reading being a multiple of one by chance


class Rules:
    """Applies the rules to the physical sensors."""

    def __init__(
        self, models: Models, sensors: Sequence[Sensor], period: float, memory: Memory
    ) -> None:
        count = len(sensors)
        self._awaited = np.array([sensor.awaited for sensor in sensors])
        self._stale_after = np.array([sensor.stale_after for sensor in sensors]) / period
        self._resting = ~self._awaited | [sensor.kind == "state" for sensor in sensors]
        self._deviations = np.array([sensor.deviation for sensor in sensors])
        devices = np.array([sensor.device or f"\0{sensor.name}" for sensor in sensors])
        self._other_devices = devices[:, None] != devices
        self._first = self._limits_of(models.of(None))
        self._before = memory.allocate("previous", count)
        self._rests = memory.allocate("rests", count)
        self._unheard = memory.allocate("unheard", count)
        self._loss = memory.allocate("loss", count)
        self._out_of_range = memory.allocate("out_of_range", count)
        self._against_rounding = memory.allocate("against_rounding", *self._first.coarser.shape)

    def step(
        self,
        batch: Batch,
        model: MonitorModel,
        timing: Timing,
        readings: np.ndarray,
        scores: np.ndarray,
        fresh: np.ndarray,
    ) -> Checks:
        """`readings` and their z-`scores` are NaN where stale. `fresh` ones are of this frame."""
        periods, (low, high) = timing.periods[:, None], model.possible_range
        limits = self._first if model is self._first.model else self._limits_of(model)
        steps = scores - batch.previous(self._before, scores)
        still = steps == 0
        rests = batch.scan(self._rests, still, still * fresh * timing.elapsed[:, None])
        codes = self._rounding(batch, limits, readings, fresh & ~still)
        causes, unheard = np.zeros(scores.shape, np.int8, like=scores), np.zeros(scores.shape)
        unusable = ~((scores >= low) & (scores <= high))
        speculate(unusable)
        if (fresh > unusable).all():
            batch.fill(self._unheard, 0)
            batch.fill(self._out_of_range, 0)
            batch.scan(self._loss, 1 - 1 / _LOSS_SPAN, unheard)
        else:
            # Time in which no sensor reported, as across a restart, counts against none of them.
            waited = periods * (fresh & model.watched).any(axis=1, keepdims=True)
            unheard = batch.scan(self._unheard, ~fresh, ~fresh * waited)
            stale = np.isnan(scores)
            # Where a share p of readings is being lost, n in a row go by chance once in p^-n.
            began = (unheard > 0) & (unheard <= waited)
            loss = batch.scan(self._loss, 1 - 1 / _LOSS_SPAN, began / _LOSS_SPAN)
            by_chance = np.log(model.settings.false_alarms) / np.log(loss + 1e-12) * periods
            silent_after = np.maximum(self._stale_after + model.longest_gap, by_chance)
            causes[stale & (unheard > silent_after + 1e-6)] = Cause.SILENT
            impossible = self._impossible(batch, model, scores, steps, unusable & ~stale)
            causes[impossible] = Cause.OUT_OF_RANGE
            unusable = stale | impossible
            codes[unusable | (self._awaited & ~fresh)] = ABSENT
            scores = np.where(unusable, 0, scores)
        stuck = frozen = rests > limits.frozen_after
        if frozen.any():
            scaled = rests / self._rest_factors(model, codes)
            frozen, (bottom, top) = scaled > limits.frozen_after, model.working_range
            stuck = (scaled > limits.stuck_after) & (scores > bottom) & (scores < top)
        return Checks(readings, scores, unusable, causes, codes, unheard, rests, frozen, stuck)

    def _limits_of(self, model: MonitorModel) -> _Limits:
        resting = self._resting | (model.longest_rest >= _RESTS_BY_NATURE)
        stuck_after = np.where(resting, np.inf, _STUCK_FACTOR * model.longest_rest + _FROZEN_AFTER)
        steps = np.moveaxis(model.rounding_steps, 0, -2)
        coarser, resolution = steps[..., 1:, :], steps[..., :1, :]
        frozen_after = model.longest_rest + _FROZEN_AFTER
        return _Limits(model, frozen_after, stuck_after, coarser, np.log(coarser / resolution))

    def _rest_factors(self, model: MonitorModel, codes: np.ndarray) -> np.ndarray:
        """How much longer each sensor may rest for being rounded. A random walk takes time in
        proportion to the square of a step to cross it, and may never cross one over its spread."""
        factors = np.ones(codes.shape)
        for code, step in enumerate(model.rounding_steps[1:], ROUNDED):
            size = step / (self._deviations * model.scales)
            longer = np.where(size > 1, np.inf, 1 + (8 * size / model.largest_step) ** 2)
            factors = np.where(codes == code, longer, factors)
        return factors

    def _impossible(
        self,
        batch: Batch,
        model: MonitorModel,
        scores: np.ndarray,
        steps: np.ndarray,
        beyond: np.ndarray,
    ) -> np.ndarray:
        """Readings that jumped `beyond` the possible range while most other sensors stayed in the
        trained one. A runaway, or a shutdown that moves every sensor, is an anomaly instead."""
        low, high = model.trained_range
        previous = scores - steps
        jumped = ~((previous < low) | (previous > high))
        outside = (scores < low) | (scores > high)
        few = (outside.sum(axis=1) <= (model.count + 2) // 3)[:, None]
        alone = (outside @ self._other_devices) == 0
        starts = beyond & jumped & few & (alone | (np.abs(scores) > _ERROR_CODE))
        return batch.hold(self._out_of_range, starts, starts | ~beyond) > 0

    def _rounding(
        self, batch: Batch, limits: _Limits, readings: np.ndarray, changed: np.ndarray
    ) -> np.ndarray:
        """The code of the coarsest step of which each sensor's recent readings are all multiples.

        A reading that is no multiple rules a step out. Each later change to a multiple counts for
        it again, by how unlikely that is at the history's resolution.
        """
        if not limits.coarser.size:
            return np.zeros(readings.shape, np.int8, like=readings)
        multiples = readings[:, None] / limits.coarser
        other = np.abs(multiples - np.rint(multiples)) > 1e-4
        evidence = np.where(other, np.log(_ROUNDING_ODDS), changed[:, None] * -limits.log_odds)
        rounded = (batch.scan(self._against_rounding, ~other, evidence) < 1e-6) & (
            limits.log_odds > 0
        )
        codes = np.arange(ROUNDED, ROUNDED + limits.coarser.shape[-2], dtype=np.int8)[:, None]
        return (rounded * codes).max(axis=1)
