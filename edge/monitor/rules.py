"""What a sensor shows by itself, by plain rules: it is silent, out of range, still, or rounded."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.filters import Timing
from edge.monitor.model import ABSENT, ROUNDED, MonitorModel
from edge.sensor import Sensor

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


class Rules:
    """Applies the rules to the physical sensors."""

    def __init__(
        self, model: MonitorModel, sensors: Sequence[Sensor], period: float, memory: Memory
    ) -> None:
        self._model, count = model, len(sensors)
        self._awaited = np.array([sensor.awaited for sensor in sensors])
        stale_after = np.array([sensor.stale_after for sensor in sensors]) / period
        self._silent_after = stale_after + model.longest_gap
        self._frozen_after = model.longest_rest + _FROZEN_AFTER
        resting = ~self._awaited | [sensor.kind == "state" for sensor in sensors]
        resting |= model.longest_rest >= _RESTS_BY_NATURE
        stuck_after = _STUCK_FACTOR * model.longest_rest + _FROZEN_AFTER
        self._stuck_after = np.where(resting, np.inf, stuck_after)
        devices = np.array([sensor.device or f"\0{sensor.name}" for sensor in sensors])
        self._other_devices = devices[:, None] != devices
        self._coarser = model.rounding_steps[1:]
        self._log_odds = np.log(self._coarser / model.rounding_steps[0])
        # By code: a random walk takes time in proportion to the square of a step to cross it, and
        # may never cross one that is larger than its spread.
        steps = self._coarser / [sensor.deviation for sensor in sensors]
        factors = np.where(steps > 1, np.inf, 1 + (8 * steps / model.largest_step) ** 2)
        self._rest_factors = np.vstack((np.ones((ROUNDED, count)), factors))
        self._before = memory.allocate("previous", count)
        self._rests = memory.allocate("rests", count)
        self._unheard = memory.allocate("unheard", count)
        self._loss = memory.allocate("loss", count)
        self._out_of_range = memory.allocate("out_of_range", count)
        self._against_rounding = memory.allocate("against_rounding", *self._coarser.shape)

    def step(
        self,
        batch: Batch,
        timing: Timing,
        readings: np.ndarray,
        scores: np.ndarray,
        fresh: np.ndarray,
    ) -> Checks:
        """`readings` and their z-`scores` are NaN where stale. `fresh` ones are of this frame."""
        periods, (low, high) = timing.periods[:, None], self._model.possible_range
        steps = scores - batch.previous(self._before, scores)
        still = steps == 0
        rests = batch.scan(self._rests, still, still * fresh * timing.elapsed[:, None])
        codes = self._rounding(batch, readings, fresh & ~still)
        causes, unheard = np.zeros(scores.shape, np.int8), np.zeros(scores.shape)
        unusable = ~((scores >= low) & (scores <= high))
        if (fresh > unusable).all():
            batch.clear(self._unheard, self._out_of_range)
            batch.scan(self._loss, 1 - 1 / _LOSS_SPAN, unheard)
        else:
            # Time in which no sensor reported, as across a restart, counts against none of them.
            waited = periods * fresh.any(axis=1, keepdims=True)
            unheard = batch.scan(self._unheard, ~fresh, ~fresh * waited)
            stale = np.isnan(scores)
            # Where a share p of readings is being lost, n in a row go by chance once in p^-n.
            began = (unheard > 0) & (unheard <= waited)
            loss = batch.scan(self._loss, 1 - 1 / _LOSS_SPAN, began / _LOSS_SPAN)
            by_chance = np.log(self._model.settings.false_alarms) / np.log(loss + 1e-12) * periods
            causes[stale & (unheard > np.maximum(self._silent_after, by_chance) + 1e-6)] = (
                Cause.SILENT
            )
            impossible = self._impossible(batch, scores, steps, unusable & ~stale)
            causes[impossible] = Cause.OUT_OF_RANGE
            unusable = stale | impossible
            codes[unusable | (self._awaited & ~fresh)] = ABSENT
            scores = np.where(unusable, 0, scores)
        stuck = frozen = rests > self._frozen_after
        if frozen.any():
            scaled = rests / self._rest_factors[codes, np.arange(codes.shape[1])]
            frozen, (bottom, top) = scaled > self._frozen_after, self._model.working_range
            stuck = (scaled > self._stuck_after) & (scores > bottom) & (scores < top)
        return Checks(readings, scores, unusable, causes, codes, unheard, rests, frozen, stuck)

    def _impossible(
        self, batch: Batch, scores: np.ndarray, steps: np.ndarray, beyond: np.ndarray
    ) -> np.ndarray:
        """Readings that jumped `beyond` the possible range while most other sensors stayed in the
        trained one. A runaway, or a shutdown that moves every sensor, is an anomaly instead."""
        low, high = self._model.trained_range
        previous = scores - steps
        jumped = ~((previous < low) | (previous > high))
        outside = (scores < low) | (scores > high)
        few = outside.sum(axis=1, keepdims=True) <= (scores.shape[1] + 2) // 3
        alone = (outside @ self._other_devices) == 0
        starts = beyond & jumped & few & (alone | (np.abs(scores) > _ERROR_CODE))
        return batch.hold(self._out_of_range, starts, starts | ~beyond) > 0

    def _rounding(self, batch: Batch, readings: np.ndarray, changed: np.ndarray) -> np.ndarray:
        """The code of the coarsest step of which each sensor's recent readings are all multiples.

        A reading that is no multiple rules a step out. Each later change to a multiple counts for
        it again, by how unlikely that is at the history's resolution.
        """
        if not len(self._coarser):
            return np.zeros(readings.shape, np.int8)
        multiples = readings[:, None] / self._coarser
        other = np.abs(multiples - np.rint(multiples)) > 1e-4
        evidence = np.where(other, np.log(_ROUNDING_ODDS), changed[:, None] * -self._log_odds)
        rounded = (batch.scan(self._against_rounding, ~other, evidence) < 1e-6) & (
            self._log_odds > 0
        )
        codes = np.arange(ROUNDED, ROUNDED + len(self._coarser), dtype=np.int8)[:, None]
        return (rounded * codes).max(axis=1)
