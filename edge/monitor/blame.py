"""Which sensors, if any, explain a disagreement.

A faulty sensor also upsets the residuals of those that it helps to predict. It is blamed only if
removing it restores their agreement and no other sensor explains things as well.
"""

from dataclasses import dataclass

import numpy as np

from edge.monitor.redundancy import Witnesses

# A sensor whose residual is this close to the leader's, in its own errors, is a rival for blame.
RIVALRY = 0.85
# Among rivals, the culprit itself must have moved more than the next by this share of its fault.
LEAD = 0.6
# Below this many sensors, two that go wrong together are more likely the plant's doing.
FEWEST_FOR_TWO = 8


@dataclass(frozen=True)
class Evidence:
    """One statistic of the residuals in one frame. Arrays are [P]."""

    statistic: np.ndarray
    limits: np.ndarray
    over: np.ndarray  # which sensors are over their limit
    own: np.ndarray  # the same statistic of each reading by itself
    signed: bool  # false for a size, such as that of noise


def blame(evidence: Evidence, witnesses: Witnesses, devices: np.ndarray) -> np.ndarray:
    """A mask of the guilty: one sensor, channels of one device, two sensors, or none."""
    count = len(devices)
    # Row i is what one unit of fault in sensor i does to every residual.
    effects = np.eye(count) - witnesses.weights
    effects = effects if evidence.signed else np.abs(effects)
    guilty, left = np.zeros(count, bool), evidence.statistic
    while (np.abs(left) > evidence.limits).any():
        culprit = _likeliest(left * ~guilty, evidence, witnesses, effects)
        if culprit is None or not evidence.over[culprit] or guilty[culprit]:
            return np.zeros(count, bool)
        guilty[culprit] = True
        one_device = devices[culprit] and (devices[guilty] == devices[culprit]).all()
        most = count // 2 if one_device else 2 if count >= FEWEST_FOR_TWO else 1
        if guilty.sum() > max(most, 1):
            return np.zeros(count, bool)
        own_effects = effects[np.ix_(guilty, guilty)]
        faults = np.linalg.lstsq(own_effects.T, evidence.statistic[guilty], rcond=None)[0]
        left = evidence.statistic - faults @ effects[guilty]
        left = np.where(evidence.statistic == 0, 0, left if evidence.signed else left.clip(0))
    return guilty


def _likeliest(
    left: np.ndarray, evidence: Evidence, witnesses: Witnesses, effects: np.ndarray
) -> int | None:
    surprise = np.abs(left) / witnesses.error
    leader = int(surprise.argmax())
    # Only a sensor that could have caused the leader's residual is its rival.
    explains = np.abs(left * effects[:, leader]) > 0.5 * abs(left[leader])
    rivals = np.flatnonzero((surprise > RIVALRY * surprise[leader]) & explains)
    if len(rivals) < 2:
        return leader
    moved = (evidence.own * np.sign(left))[rivals]
    second, first = np.argsort(moved)[-2:]
    clear = moved[first] - moved[second] > LEAD * abs(left[rivals[first]])
    return int(rivals[first]) if clear else None
