"""Steps in a physical sensor's reading, which may have left it offset.

After a knock or a swapped probe, readings may be ordinary ones and yet all be wrong, and no other
sensor may be able to show it. So a step larger than any in the history is remembered as a possible
offset, unless many sensors make one together, as when a plant trips. Time does not end that doubt.
These do:

    the reading steps back, or returns faster than the sensor usually moves, as after a spike
    a model that was trained before the step rules the offset out
    an operator has checked the sensor

Offsets are kept by the sensor's name and in its unit, so they outlast a change of bundle.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Rows, run_with_feedback
from edge.engine.settings import StepSettings
from edge.memory import Memory
from edge.sensor import Sensor
from edge.tracing.arrays import speculate


class Offsets(NamedTuple):
    """Arrays are [frames, physical sensors]."""

    sizes: np.ndarray  # in standard deviations; 0 for a sensor that is not in doubt
    times: np.ndarray  # of the step
    new: np.ndarray  # whether the step is of this very frame

    def after(self, time: np.ndarray) -> np.ndarray:
        """The sizes of those that are later than `time`, up to which a model has learnt."""
        return self.sizes * (self.times > time)


# From some rows of a batch and their offsets, to which of those offsets are impossible.
RulesOut = Callable[[Rows, Offsets], np.ndarray]


class Steps:
    """Remembers each sensor's possible offset."""

    def __init__(
        self,
        sensors: Sequence[Sensor],
        largest_steps: np.ndarray,
        learnt_until: np.ndarray,
        memory: Memory,
        settings: StepSettings,
    ) -> None:
        """`largest_steps` are those of the history, in standard deviations, and `learnt_until` is
        the newest model's, as [1]. For a fleet, both have a first axis of profiles."""
        self._deviation = np.array([sensor.deviation for sensor in sensors])
        # A switch always steps, and an angle's channel is not its reading.
        can_be_offset = [sensor.kind in ("level", "counter") for sensor in sensors]
        self._largest = np.where(can_be_offset, largest_steps, np.inf)
        self._speed = settings.return_speed * np.array([s.noise for s in sensors]) / self._deviation
        self._learnt_until, self._settings = learnt_until, settings
        self._offsets = memory.allocate_lasting("offset", [sensor.name for sensor in sensors], 2)
        self._previous = memory.allocate("previous", len(sensors))  # the last usable z-score
        self._waited = memory.allocate("waited", len(sensors))  # periods since that reading
        self._last_speed = memory.allocate("last_speed", len(sensors))
        self._periods = memory.allocate("periods")
        # The z-score just after the step, and the count of periods then. 0 if that is not known.
        self._stepped = memory.allocate("stepped", 2, len(sensors))

    def end(self, asset: int, sensor: int) -> None:
        """Ends the doubt about one sensor."""
        self._offsets[asset, :, sensor] = 0

    def of(self, assets: np.ndarray) -> Offsets:
        """The present offsets of these assets."""
        return self._of(self._offsets[assets])

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        periods: np.ndarray,
        scores: np.ndarray,
        rules_out: RulesOut,
    ) -> Offsets | None:
        """The offsets after each frame, or None if there are none.

        `periods` have passed since the previous frame. `scores` are NaN for an unusable reading.
        """
        lacking, settings = np.isnan(scores), self._settings
        speculate(lacking)
        moves = scores - batch.before(self._previous, scores, ~lacking)
        waited = batch.lagged(self._waited, lacking, lacking * periods[:, None]) + periods[:, None]
        # A speed of 1 is the history's largest step in every period since the previous reading.
        speeds = moves / (batch.own(self._largest) * np.maximum(waited, 1))
        goes_on = batch.previous(self._last_speed, speeds) * np.sign(speeds) > 1
        large = (np.abs(speeds) > settings.step_factor) & ~goes_on  # a fast ramp counts once
        if not (large.any() or batch.read(self._offsets).any()):
            return None
        new = large & (large.sum(axis=1, keepdims=True) <= math.ceil(large.shape[1] / 3))
        clock = batch.scan(self._periods, 1.0, periods)
        sizes, dates = np.empty((2, *scores.shape), like=scores)
        result = Offsets(sizes, dates, new)

        def attempt(part: Batch, rows: np.ndarray) -> tuple[np.ndarray, Callable[[int], bool]]:
            at = slice(None) if part.size == batch.size else rows
            kept, stepped = part.read(self._offsets), part.read(self._stepped)
            offsets, learnt_until = self._of(kept), part.own(self._learnt_until)
            sizes, (reached, then) = offsets.sizes, stepped.swapaxes(0, 1)
            ordinary = self._speed * (clock[at, None] - then + 1)
            back = (reached - scores[at]) * np.sign(sizes) * (then > 0)
            faded = back > np.maximum(np.abs(sizes) / 2, ordinary)
            undone = np.abs(sizes + moves[at]) < np.abs(sizes) / 2
            undone &= np.abs(speeds[at]) > settings.step_back_factor
            # For a model that has learnt an offset, a step back is a new one.
            unlearnt = offsets.after(learnt_until)
            ended = (faded | undone) & (unlearnt != 0) | rules_out(at, offsets) & ~lacking[at]
            kept, added = np.where(ended[:, None], 0.0, kept), new[at] & ~ended
            if added.any():
                move, alike = moves[at], unlearnt * moves[at] > 0
                # Of two steps in opposite directions, either may be real, so the larger counts.
                added = added & (alike | (np.abs(move) >= np.abs(unlearnt)))
                size = (move + unlearnt * alike) * self._deviation
                # However the frame is dated, the models that are running have not learnt this step.
                date = np.maximum(times[at, None], learnt_until + 1)
                kept = _replaced(kept, added, size, date)
                stepped = _replaced(stepped, added, scores[at], clock[at, None])
            part.keep_last(self._offsets, kept)
            part.keep_last(self._stepped, stepped)
            result.sizes[at], result.times[at], _ = self._of(kept)
            # The change is stored above, so a decision only has the later rows attempted again.
            return (ended | added).any(axis=1), lambda _: True

        run_with_feedback(batch, attempt)
        return result

    def _of(self, kept: np.ndarray) -> Offsets:
        sizes, times = kept.swapaxes(0, 1)
        return Offsets(sizes / self._deviation, times, np.zeros(sizes.shape, bool))


def _replaced(
    pairs: np.ndarray, where: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """[frames, 2, sensors] with other values for some sensors."""
    new = np.empty(pairs.shape, like=pairs)
    new[:, 0], new[:, 1] = first, second
    return np.where(where[:, None], new, pairs)
