"""Dates local times in the hour that comes twice when summer time ends."""

import time
from collections.abc import Hashable
from math import inf

CAPACITY = 50_000  # devices; it bounds the memory, and all are forgotten at it
LIVE = 300.0  # seconds; a time this close to the gateway's is taken to be the present


class RepeatedHour:
    """Tells the two occurrences apart by the order of each device's times, as the trainer does."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[float, float]] = {}  # a time, and the step to it

    def choose(self, device: Hashable, first: float, second: float) -> float:
        """Which of two moments a device means. Call it for each of its local times."""
        latest, step = self._latest.get(device, (-inf, 0.0))
        chosen = first
        if first < second:
            now, expected = time.time(), latest + step
            # A backlog continues from the latest time, and a live reading is from the present.
            miss = {
                each: min(abs(each - expected), abs(each - now) if abs(each - now) < LIVE else inf)
                for each in (first, second)
            }
            again = first == latest and abs(first - now) < LIVE
            if miss[second] < min(miss[first], second - first) and not again:
                chosen = second
        if len(self._latest) >= CAPACITY:
            self._latest.clear()
        if chosen != latest:
            # The step is capped, so that a gap does not put the next time an hour too late.
            gap = max(0.0, chosen - latest) if latest > -inf else 0.0
            self._latest[device] = chosen, min(gap, 2 * step) if step else gap
        return chosen
