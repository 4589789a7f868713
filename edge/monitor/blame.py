"""Which sensors, if any, explain a disagreement.

A faulty sensor also upsets the residuals of those that it helps to predict. It is blamed only if
without it the rest agree and are calm, and no other sensor explains things as well. Whatever
cannot be pinned on a sensor is left to the anomaly and drift alarms.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edge.monitor.redundancy import Redundancy
from edge.monitor.residuals import JUMP, NOISE, QUICK, RECENT, ROUGHNESS, USUAL
from edge.monitor.symptoms import Cause
from edge.sensor import Sensor

# A sensor that the others miss by more than this share of its deviation cannot be checked.
CHECKABLE = 0.6
# A sensor whose residual is this close to the leader's, in its own errors, is a rival for blame.
RIVALRY = 0.85
# Among rivals, the culprit itself must have moved more than the next by this share of its fault.
LEAD = 0.6
# The rest agree if each one's residual is ordinary, or less than this share of the culprit's.
NEGLIGIBLE = 0.2
# Relations hold less well in the extremes, so beyond this many deviations limits grow in step.
EXTREME = 1.5
# Unless they share a device, one sensor in this many can be blamed at once, and at most this many.
# Sensors that leap in the same frame have more of a case for a common fault than those that creep.
LEAPING_CULPRITS, OTHER_CULPRITS = (3, 3), (4, 2)
# Unless it is the only one out, a sensor blamed for a leap must have made this share of it.
OWN_SHARE = 1 / 3
# A step of this share of the greatest believable one is about the greatest in the history.
LEAP = 0.6
# The plant moves rivals too, so the log odds that the one moved, and not the other, must pass this.
EVIDENCE = 2.0


class Case(NamedTuple):
    """One frame, with its `Statistics` first. Arrays are [P] unless said otherwise."""

    residuals: np.ndarray
    changes: np.ndarray
    averages: np.ndarray  # [7, P]
    sizes: np.ndarray  # [4, P]
    limits: np.ndarray  # [4, P]
    over: np.ndarray  # [4, P]
    expected: np.ndarray
    steps: np.ndarray
    out: np.ndarray
    frozen: np.ndarray


class Judge:
    def __init__(
        self, reference: Mapping[str, np.ndarray], sensors: Sequence[Sensor], redundancy: Redundancy
    ) -> None:
        self._redundancy = redundancy
        self._mean, self._checkable = reference["mean"], CHECKABLE * reference["deviation"]
        self._roughest, self._greatest_step = reference["roughest"], reference["greatest_step"]
        self._sway = reference["sway"]
        self._ordinary = reference["residual_ordinary"]
        self._devices = np.array([sensor.device for sensor in sensors])

    def hear(self, case: Case, leaps: bool) -> np.ndarray:
        """The Cause [P] of each guilty sensor: one, a few, channels of one device, or none.

        Without `leaps`, only averages are evidence.
        """
        averages = case.averages
        excess = case.sizes / case.limits * case.over
        excess[JUMP] *= leaps
        kind = int(excess.max(axis=1).argmax())
        if kind == JUMP:
            statistic, own = case.changes, case.steps
        else:
            statistic = averages[kind]
            own = averages[ROUGHNESS] if kind == NOISE else averages[RECENT] - averages[USUAL]
        guilty = self._explain(case, kind, statistic * ~case.out, own)
        unquiet = (averages[ROUGHNESS] > self._roughest) | (
            np.abs(case.steps) > self._greatest_step
        )
        # With several left out, a residual also leaps when partners do, or are lost as witnesses.
        stayed = guilty & (own * statistic < OWN_SHARE * statistic**2)
        misplaced = kind == JUMP and (guilty | case.out).sum() > 1 and stayed.any()
        if misplaced or (unquiet & ~guilty & ~case.out).any():
            guilty[:] = False
        cause = Cause.NOISY if kind == NOISE else Cause.BIASED
        return (guilty * np.where(case.frozen, Cause.STUCK, cause)).astype(np.int8)

    def is_upheaval(self, case: Case) -> bool:
        """Whether more sensors have leapt in this frame than could be blamed."""
        leapt = (np.abs(case.steps) > LEAP * self._greatest_step) & ~case.out
        return not self._plausible(leapt, JUMP)

    def _explain(self, case: Case, kind: int, statistic: np.ndarray, own: np.ndarray) -> np.ndarray:
        witnesses = self._redundancy.without(case.out)
        error, alone = witnesses.error, np.eye(len(own), dtype=bool)
        # Row i is what one unit of fault in sensor i does to every residual.
        effects = alone - witnesses.weights
        effects = np.abs(effects) if kind == NOISE else effects

        def without(guilty: np.ndarray) -> tuple[np.ndarray, bool]:
            """What is left of the statistic, and whether the rest then agree."""
            faults = np.linalg.lstsq(effects[guilty][:, guilty].T, statistic[guilty], rcond=None)[0]
            left = (statistic - faults @ effects[guilty]) * ~(case.out | guilty)
            left = left.clip(0) if kind == NOISE else left
            # Without the culprit its partners are less sure, and so less sure of what is left.
            errors = np.abs(left) * self._redundancy.without(case.out | guilty).error / error**2
            fault = (np.abs(statistic) / error)[guilty].min()
            return left, bool((errors < np.maximum(self._ordinary[kind], NEGLIGIBLE * fault)).all())

        lately = case.averages[RECENT] - case.averages[QUICK]
        reach = np.abs(np.array((case.expected, lately)) - self._mean).max(axis=0)
        limits = case.limits[kind] * np.maximum(reach / EXTREME, 1)
        accused = case.over[kind] & (case.frozen | (np.abs(statistic) > limits))
        accused &= error < self._checkable
        guilty, left = np.zeros(len(own), bool), statistic
        while accused.any():
            rivals = _rivals(left, error, effects, case.frozen)
            if len(rivals) > 1:
                # A third sensor may side with one of two.
                rivals = [i for i in rivals if without(guilty | alone[i])[1]] or rivals
            culprit = _mover(rivals, left, own, self._sway[kind])
            if culprit is None or not accused[culprit]:
                break
            guilty[culprit], accused[culprit] = True, False
            if not self._plausible(guilty, kind):
                break
            left, agreed = without(guilty)
            if agreed:
                return guilty
        return np.zeros(len(own), bool)

    def _plausible(self, guilty: np.ndarray, kind: int) -> bool:
        devices, count = set(self._devices[guilty]), len(guilty)
        if len(devices) == 1 and all(devices):
            return guilty.sum() <= max(count // 2, 1)
        among, most = LEAPING_CULPRITS if kind == JUMP else OTHER_CULPRITS
        return guilty.sum() <= min(max(count // among, 1), most)


def _rivals(
    left: np.ndarray, error: np.ndarray, effects: np.ndarray, frozen: np.ndarray
) -> list[int]:
    """The sensor that disagrees most, and those that would explain it about as well."""
    surprise = np.abs(left) / error
    leader = int(surprise.argmax())
    explains = np.abs(left * effects[:, leader]) > 0.5 * abs(left[leader])
    if (stopped := np.flatnonzero(explains & frozen)).size:
        return [int(stopped[surprise[stopped].argmax()])]
    return np.flatnonzero(explains & (surprise > RIVALRY * surprise[leader])).tolist() or [leader]


def _mover(rivals: list[int], left: np.ndarray, own: np.ndarray, sway: np.ndarray) -> int | None:
    """The rival whose own reading has moved by its fault, if that is clear.

    `sway` is the variance of such moves in the history.
    """
    if len(rivals) == 1:
        return rivals[0]
    moved = (own * np.sign(left))[rivals]
    second, first = np.argsort(moved)[-2:]
    culprit = rivals[first]
    lead, fault = moved[first] - moved[second], abs(left[culprit])
    return culprit if lead > max(LEAD * fault, 2 * EVIDENCE * sway[culprit] / fault) else None
