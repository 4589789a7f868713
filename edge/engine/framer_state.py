"""What the framer remembers of one asset."""

from array import array
from collections.abc import Mapping
from math import inf, isnan, nan

STAMPS_TO_AGREE = 3
YEAR_1971 = 365 * 86_400


class AssetState:
    """Times are on the asset's timeline: its payloads' if `timed`, else that of arrival."""

    def __init__(self, index: int, blank: array, awaited: frozenset[int]) -> None:
        self.index = index
        self.timed = False
        self.dated = False  # whether the timeline began with a date, and not a count from zero
        self.ahead = 0.0  # of arrival time
        self.offset = 0.0  # from the timeline to the engine's clock, which never runs backwards
        self.clock = -inf  # of the last frame

        self.row = blank[:]
        self.heard: list[float] = []  # by column; empty until there is a timeline
        self.carried: set[int] = set()  # columns that were filled before the round began
        self.lapsed: set[int] = set()  # awaited sensors that have been given up on
        self.awaiting = set(awaited)
        self.steady: dict[int, float] = {}  # last values of the sensors that are never awaited
        self.vouched: dict[int, float] = {}  # of those, the ones whose devices are known to live

        self.opened = self.latest = -inf  # first and last physical reading of the frame
        self.begun = False  # whether the round's period is running
        self.ends = inf  # a reading from here on is the next frame's; infinite if none is open
        self.closed = -inf  # time of the last frame
        self.floor = -inf  # stamps before this are late
        self.behind: list[float] = []  # successive stamps far in the past

        self.arrived = -inf  # arrival time of the last physical reading
        self.deadline = inf  # arrival time at which to close the frame, or to notice silence
        self.postponed = nan  # `closed`, as it was when the deadline was last put off

    def start_timeline(self, time: float, period: float, columns: int) -> None:
        self.offset = max(0.0, self.clock + period - time)
        self.dated = self.timed and time >= YEAR_1971
        self.heard = [time - period] * columns
        self.opened = self.latest = self.closed = self.floor = -inf
        self.behind.clear()

    def jumped_back(self, stamp: float) -> bool:
        """Whether enough stamps far in the past agree: they advance, by less than they lag."""
        if self.dated and stamp < YEAR_1971:
            return False  # the device has rebooted, and counts from zero until it finds the time
        if self.behind and not 0 <= stamp - self.behind[-1] < self.floor - stamp:
            self.behind.clear()
        if stamp not in self.behind:
            self.behind.append(stamp)
        return len(self.behind) == STAMPS_TO_AGREE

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
        self.lapsed = {columns[old] for old in self.lapsed if old in columns}
        self.steady, self.vouched = {}, {}
