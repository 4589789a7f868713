"""Where `edge.engine.framer.Framer` would close each frame, for readings that are in time order.

The framer takes a step for each reading, which is too slow for a large file. This takes one for
each frame. The framer's module gives the rule, and a property test holds the two together.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from math import inf, nextafter
from typing import NamedTuple

import numpy as np

from edge.engine.framer import OVERDUE, QUIET


class Absence(NamedTuple):
    """A silence of an awaited sensor that is long enough for it to be given up on."""

    after: int  # the stamp of its last reading, or -1
    until: int  # the stamp of its next, or one past the end
    heard: float
    hold: float


def closings(
    stamps: np.ndarray,
    reports: Sequence[np.ndarray],
    holds: dict[int, float],
    period: float,
    start: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's time, and the time from which a reading is the next frame's.

    `stamps` are the distinct times of physical readings, and `reports` each physical sensor's
    positions in them. `holds` has the awaited ones. `start` is the time of the very first reading.
    """
    count, quiet = len(stamps), QUIET * period
    is_awaited, is_complete, coming = _waits(stamps, reports, holds, start - period)
    pauses = np.append(np.flatnonzero(stamps[1:] >= stamps[:-1] + quiet), count - 1)
    before_pause = pauses.repeat(np.diff(pauses, prepend=-1))
    # A memoryview gives plain Python numbers, several times as fast as an array gives its own.
    time, awaited, complete, pause = (
        each.data for each in (stamps, is_awaited, is_complete, before_pause)
    )
    frames: list[tuple[float, float]] = []
    absent: list[Absence] = []
    at, latest, closed, ends = 0, -inf, -inf, inf
    while at < count:
        if time[at] >= ends:  # only sensors that are not awaited have reported
            frames.append((latest, ends))
            closed, ends = latest, inf
        while coming and coming[0].after < at:
            absent.append(coming.popleft())
        last, lapsed = complete[at], []
        if absent:
            absent = [each for each in absent if each.until >= at]
            lapsed = [each.until for each in absent if closed - each.heard > each.hold]
            owing = [each.until for each in absent if closed - each.heard <= each.hold]
            last = min(lapsed) if len(lapsed) == len(holds) else max([last, *owing])
        if at in lapsed and time[at] < closed + period / 2:
            at += 1  # the tail of the last round
        elif awaited[at] or len(lapsed) == len(holds):
            limit = time[at] + period
            after = bisect_left(time, limit, at, min(last, pause[at]) + 1)
            closed, ends, at = time[after - 1], inf, after
            cut = nextafter(closed, inf) if after > last else min(limit, closed + quiet)
            frames.append((closed, cut))
        else:
            latest, at = time[at], at + 1
            ends = ends if ends < inf else max(latest + quiet, closed + OVERDUE * period)
    times, cuts = np.reshape(frames + [(latest, ends)] * (ends < inf), (-1, 2)).T
    return times, cuts


def _waits(
    stamps: np.ndarray, reports: Sequence[np.ndarray], holds: dict[int, float], start: float
) -> tuple[np.ndarray, np.ndarray, deque[Absence]]:
    """By stamp, whether it is an awaited sensor's, and where a round begun there is complete.

    The latter leaves out the absences, which come third.
    """
    awaited, complete = np.zeros(len(stamps), bool), np.arange(len(stamps) + 1)
    absences = []
    for sensor in holds or range(len(reports)):
        own = reports[sensor]
        after, until = np.append(-1, own), np.append(own, len(stamps))
        if holds:
            awaited[own] = True
            heard = np.append(start, stamps[own])
            long = np.flatnonzero(np.diff(heard, append=inf) > holds[sensor])
            found = zip(*(each[long].tolist() for each in (after, until, heard)), strict=True)
            absences += [Absence(a, u, h, holds[sensor]) for a, u, h in found]
            until[long] = 0
        np.maximum.at(complete, after + 1, until)
    return awaited, np.maximum.accumulate(complete), deque(sorted(absences))
