"""What the framer remembers of one asset: its open frame, its timeline and its steady sensors.

The terms are those of `edge.engine.framer`.
"""

from array import array
from collections.abc import Mapping
from math import inf, isnan, nan
from typing import NamedTuple


class FrameRules(NamedTuple):
    """How the frames of an asset are formed, which follows from its sensors' roles."""

    physical: frozenset[int]
    awaited: frozenset[int]
    steady: frozenset[int]  # the physical sensors that are not awaited
    window: float  # seconds for which a frame is open
    silence: float  # seconds without a physical reading after which the asset has fallen silent


class FrameState:
    """Times are those in the asset's payloads if `timed`, and otherwise those of arrival."""

    def __init__(self, index: int, blank: array, rules: FrameRules) -> None:
        self.index = index
        self.rules = rules
        self.timed = False
        self.ahead = 0.0  # how far the asset's time is ahead of arrival time
        self.offset = 0.0  # from the timeline to the engine's clock, which never runs backwards
        self.clock = -inf  # of the last frame

        self.row = blank[:]
        self.last = blank  # the row of the last frame
        self.repeats: set[int] = set()  # columns that have repeated their value in that row
        self.hurried = False  # whether the round began within half a period of the last
        self.heard: list[float] = []  # by column; empty until there is a timeline
        self.carried: set[int] = set()  # columns that were filled before the round began
        self.not_awaited: set[int] = set()  # usually awaited, but silent for too long
        self.awaiting = set(rules.awaited)
        self.steady: dict[int, float] = {}  # last values of the sensors that are never awaited
        self.confirmed: dict[int, float] = {}  # the same, if the device is known to be online
        self.unconfirmed: frozenset[int] = frozenset()  # those that may have changed unseen
        self.shown_unconfirmed: frozenset[int] = frozenset()  # in the last frame
        self.fell_silent = False

        self.opened = self.latest = -inf  # first and last physical reading of the frame
        self.begun = False  # whether the round's period is running
        self.ends = inf  # a reading from here on is the next frame's; infinite if none is open
        self.closed = -inf  # time of the last frame
        self.dated = -inf  # the time that the last frame was given in `Frames.times`
        self.floor = -inf  # stamps before this are late

        self.arrived = -inf  # arrival time of the last physical reading
        self.deadline = inf  # arrival time at which to close the frame, or to notice silence
        self.review_at = inf  # arrival time at which a change in `unconfirmed` brings a frame
        self.postponed = nan  # `closed`, as it was when the deadline was last put off

    def start_timeline(self, time: float, period: float, columns: int) -> None:
        self.offset = max(0.0, self.clock + period - time)
        self.heard = [time - period] * columns
        self.opened = self.latest = self.closed = self.floor = -inf

    def held(self, column: int) -> float:
        """A steady sensor's latest value, or NaN."""
        return self.steady.get(column, nan) if isnan(self.row[column]) else self.row[column]

    def move(self, columns: Mapping[int, int], blank: array, width: int) -> None:
        """Renumber the sensors from old to new `columns`, forgetting those that have none."""
        # A new engine has yet to hear the slow sensors, and may not for hours.
        for column, value in self.steady.items():
            if isnan(self.row[column]):
                self.row[column] = value
                self.carried.add(column)
        row, heard = blank[:], [self.latest] * width if self.heard else []
        for old, new in columns.items():
            row[new] = self.row[old]
            if heard:
                heard[new] = self.heard[old]
        self.row, self.heard = row, heard
        self.carried = {columns[old] for old in self.carried if old in columns}
        self.not_awaited = {columns[old] for old in self.not_awaited if old in columns}
        self.unconfirmed = frozenset(columns[old] for old in self.unconfirmed if old in columns)
        self.shown_unconfirmed = frozenset()
        self.steady, self.confirmed, self.last, self.repeats = {}, {}, blank, set()
