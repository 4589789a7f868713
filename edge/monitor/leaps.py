"""Doubt that outlasts a jolt: one sensor has leapt as it never did, and has not come back.

If nothing can check that sensor, its new readings may be familiar ones and yet all be offset, as
after a knock or a swapped probe. That is too unsure for an alarm, but no ground for good estimates.
"""

import numpy as np

from edge.batch import Memory

# A leap is this share of the greatest believable step, which is still beyond any in the history.
LEAST = 0.8
# It is undone by this share of the way back.
BACK = 0.6
# A reading that is back within this many frames was a spike. Later it may just be passing by.
SPIKE = 24
# The doubt lasts as long as creep's longest average, which by then has had its say.
LONGEST = 1500


class Leaps:
    def __init__(self, greatest_step: np.ndarray, memory: Memory) -> None:
        self._least = LEAST * greatest_step
        # The sensor's column, the leap, the way that it has gone since, and the frames left.
        self._leaps = memory.allocate("monitor.leap", 4)

    def follow(self, asset: int, steps: np.ndarray, alarmed: bool) -> bool:
        """Whether a leap stands after these `steps` [P]. One in an alarm may be a way back."""
        column, leap, since, left = self._leaps[asset].tolist()
        if not left:
            if alarmed:
                return False
            leapt = (np.abs(steps) > self._least).nonzero()[0]
            if len(leapt) == 1:
                self._leaps[asset] = leapt[0], steps[leapt[0]], 0, LONGEST
            return len(leapt) == 1
        step = steps[int(column)]
        since = step + since * (LONGEST - left < SPIKE)
        left = 0 if since / leap < -BACK else left - 1
        self._leaps[asset, 2:] = since, left
        return left > 0

    def forget(self, asset: int) -> None:
        self._leaps[asset] = 0
