"""`History`, the table that `train`, `replay` and `inspect` start from, and its size limits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from edge.errors import InputError
from edge.sensor import Sensor

# Reading needs about three times the memory of the table, at 8 bytes a cell.
MAX_BYTES = 2 * 10**9  # of all files that are read together, and of any one once unpacked
MAX_WORKBOOK_BYTES = 200 * 10**6  # a workbook unpacks to many times its size
UNNAMED_ASSET = "main"  # the asset of readings that name none
MAX_SENSORS = 2_000
MAX_COLUMNS = 10_000  # leaves room for the four columns per sensor that `replay` writes
MAX_CELLS = 300 * 10**6  # frames times sensors

GAP_PERIODS = 3  # a longer pause between frames is a gap

_ADVICE = "export a shorter span, a longer period or fewer sensors"


@dataclass(frozen=True)
class Note:
    """Something that was wrong with the data, and what was done about it."""

    subject: str  # a sensor, column or file; empty for the whole history
    problem: str
    action: str


def counted(count: int | np.integer, thing: str) -> str:
    """A count with its noun.

    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


Role = Literal["auto", "keep", "emulate", "ignore"]


@dataclass(frozen=True)
class Choice:
    """The user's training settings for one sensor, from the sheet (`--sheet`)."""

    role: Role = "auto"
    tolerance: str | None = None  # as `--tolerance` takes it: "0.5" or "30%"
    cost: float | None = None


@dataclass(frozen=True)
class History:
    """A table of T frames and N sensors. A frame holds the readings of one period.

    An asset is one machine of a fleet. The rows are in order of asset and then of time. Nothing is
    interpolated or held: a cell is NaN if the sensor did not report in that frame, and infinity
    (`UNAVAILABLE`) if it reported that it had no value.
    """

    sensors: tuple[Sensor, ...]
    readings: np.ndarray  # [T, N] float64
    times: np.ndarray  # [T] seconds since 1970; the row number times the period if not `timed`
    timed: bool  # whether the rows have calendar dates
    period: float  # seconds between frames
    timezone: str  # IANA name of the plant's zone
    assets: np.ndarray  # [T] index into `asset_names`
    asset_names: tuple[str, ...] = (UNNAMED_ASSET,)
    notes: tuple[Note, ...] = ()
    choices: dict[str, Choice] = field(default_factory=dict)  # by name, for each row of the sheet
    devices: dict[str, str] = field(default_factory=dict)  # by name, left-out sensors included
    # Columns that hold one number throughout, which is their `mean`. They are not among `sensors`.
    constant: tuple[Sensor, ...] = ()
    # By asset and then by name, the choices that replace those in `choices` for that asset.
    asset_choices: dict[str, dict[str, Choice]] = field(default_factory=dict)
    # The assets whose history begins where the user has said, with `--exclude`.
    given_starts: frozenset[str] = frozenset()

    @property
    def names(self) -> list[str]:
        return [sensor.name for sensor in self.sensors]

    @cached_property
    def present(self) -> np.ndarray:
        """[assets, N] whether an asset has a sensor, which is whether it has any reading of it."""
        assets = range(len(self.asset_names))
        return np.array([np.isfinite(self.readings[self.rows_of(a)]).any(axis=0) for a in assets])

    @property
    def spans(self) -> np.ndarray:
        """[spans, 2] the start and end of each stretch of time in which any asset has frames."""
        gaps = (np.diff(self.times) > GAP_PERIODS * self.period) | (np.diff(self.assets) != 0)
        starts, ends = self.times[np.append(True, gaps)], self.times[np.append(gaps, True)]
        return union_of_spans(np.column_stack((starts, ends + self.period)))

    @property
    def length(self) -> float:
        """The seconds that the history covers, without gaps. Time that assets share counts once."""
        return float(np.diff(self.spans).sum()) if len(self.times) else 0.0

    def rows_of(self, asset: int) -> slice:
        return slice(*self.assets.searchsorted([asset, asset + 1]).tolist())

    def of_asset(self, asset: int) -> "History":
        """One asset's rows, with all the columns and with that asset's own `choices`."""
        name, rows = self.asset_names[asset], self.rows_of(asset)
        return replace(
            self,
            readings=self.readings[rows],
            times=self.times[rows],
            assets=np.zeros_like(self.assets[rows]),
            asset_names=(name,),
            choices=self.choices | self.asset_choices.get(name, {}),
            asset_choices={},
        )

    def by_asset(self) -> Iterator["History"]:
        """`of_asset` for each asset that has rows."""
        return (part for a in range(len(self.asset_names)) if len((part := self.of_asset(a)).times))

    def without_rows(self) -> "History":
        """All but the rows. The empty arrays are copies, as views would keep the rows in memory."""
        times, readings, assets = (a[:0].copy() for a in (self.times, self.readings, self.assets))
        return replace(self, times=times, readings=readings, assets=assets)

    def only(self, columns: list[int]) -> "History":
        """The same history with only these columns, in this order."""
        sensors = tuple(self.sensors[column] for column in columns)
        return replace(self, sensors=sensors, readings=self.readings.take(columns, axis=1))


def union_of_spans(spans: np.ndarray) -> np.ndarray:
    """Merges the rows of (start, end) that overlap.

    >>> union_of_spans(np.array([[20, 21], [0, 10], [5, 12]])).tolist()
    [[0, 12], [20, 21]]
    """
    starts, ends = np.sort(spans, axis=0).T
    apart = starts[1:] > ends[:-1]
    return np.column_stack((starts[np.append(True, apart)], ends[np.append(apart, True)]))


def check_limit(origin: str, count: int, limit: int, what: str) -> None:
    """Refuses an input that is too large. `origin` names it, and `what` is the unit of `count`."""
    if count > limit:
        raise InputError(f"{origin}: {count:,} {what}, but the limit is {limit:,}; {_ADVICE}")
