"""`History`, the table that `train`, `replay` and `inspect` start from, and its size limits."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from edge.errors import InputError
from edge.sensor import Sensor

# Reading needs about three times the memory of the table, at 8 bytes a cell.
MAX_BYTES = 2 * 10**9  # of all files together, and of any one once unpacked
MAX_WORKBOOK_BYTES = 200 * 10**6  # a workbook unpacks to many times its size
MAX_SENSORS = 2_000
MAX_COLUMNS = 10_000  # leaves room for the four columns per sensor that `replay` writes
MAX_CELLS = 300 * 10**6  # frames times sensors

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

    An asset is one machine of a fleet. Its rows are adjacent and in time order. Nothing is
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
    asset_names: tuple[str, ...] = ("main",)
    notes: tuple[Note, ...] = ()
    choices: dict[str, Choice] = field(default_factory=dict)  # by name, for each row of the sheet
    devices: dict[str, str] = field(default_factory=dict)  # by name, left-out sensors included
    # Columns that hold one number throughout, which is their `mean`. They are not among `sensors`.
    constant: tuple[Sensor, ...] = ()

    @property
    def names(self) -> list[str]:
        return [sensor.name for sensor in self.sensors]

    def only(self, columns: list[int]) -> "History":
        """The same history with only these columns, in this order."""
        sensors = tuple(self.sensors[column] for column in columns)
        return replace(self, sensors=sensors, readings=self.readings.take(columns, axis=1))


def check_limit(origin: str, count: int, limit: int, what: str) -> None:
    """Refuses an input that is too large. `origin` names it, and `what` is the unit of `count`."""
    if count > limit:
        raise InputError(f"{origin}: {count:,} {what}, but the limit is {limit:,}; {_ADVICE}")
