"""What the framer remembers of one asset: its open frame, its timeline and its steady sensors.

The terms are those of `edge.engine.framer`.
"""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf, isnan, nan
from typing import NamedTuple


class FrameRules(NamedTuple):
    """How the frames of an asset are formed, which follows from its sensors' roles."""

    physical: frozenset[int]
    awaited: frozenset[int]
    steady: frozenset[int]  # the physical sensors that are not awaited
    window: float  # seconds for which a frame is open
    silence: float  # seconds without a physical reading after which the asset has fallen silent


@dataclass(slots=True, eq=False)
class FrameState:
    """Times are those in the asset's payloads if `timed`, and otherwise those of arrival."""

    index: int
    rules: FrameRules
    row: array
    last: array  # the row of the last frame
    awaiting: set[int]

    timed: bool = False
    ahead: float = 0.0  # how far the asset's time is ahead of arrival time
    offset: float = 0.0  # from the timeline to the engine's clock, which never runs backwards
    clock: float = -inf  # of the last frame

    repeats: set[int] = field(default_factory=set)  # columns that have repeated a value in `last`
    hurried: bool = False  # whether the round began within half a period of the last
    heard: list[float] = field(default_factory=list)  # by column; empty until there is a timeline
    carried: set[int] = field(default_factory=set)  # columns filled before the round began
    not_awaited: set[int] = field(default_factory=set)  # usually awaited, but silent for too long
    # The last values of the sensors that are never awaited, and of those known to be online.
    steady: dict[int, float] = field(default_factory=dict)
    confirmed: dict[int, float] = field(default_factory=dict)
    unconfirmed: frozenset[int] = frozenset()  # those that may have changed unseen
    shown_unconfirmed: frozenset[int] = frozenset()  # in the last frame
    fell_silent: bool = False

    opened: float = -inf  # first physical reading of the frame
    latest: float = -inf  # and the last
    begun: bool = False  # whether the round's period is running
    ends: float = inf  # a reading from here on is the next frame's; infinite if none is open
    closed: float = -inf  # time of the last frame
    dated: float = -inf  # the time that the last frame was given in `Frames.times`
    floor: float = -inf  # stamps before this are late

    arrived: float = -inf  # arrival time of the last physical reading
    deadline: float = inf  # arrival time at which to close the frame, or to notice silence
    review_at: float = inf  # arrival time at which a change in `unconfirmed` brings a frame
    postponed: float = nan  # `closed`, as it was when the deadline was last put off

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
