"""What goes into the engine and what comes out.

B is the number of frames. The N columns are `Bundle.sensors`: P physical, then V virtual.
In a fleet's bundle, V counts `Bundle.estimated`, which may include the last of the P.
The readings that go in have more columns after those, one for each of `Bundle.constant`.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from edge.events import Event

# The code for a sensor that says it has no value. NaN only means that nothing was reported, so the
# last reading is held; after this code it is not.
UNAVAILABLE = np.inf
# Half-width of a 90% band, in standard deviations.
Z_90 = 1.645


class Quality(IntEnum):
    """Ordered from best to worst. The lower-case name is what is published."""

    GOOD = 0
    DEGRADED = 1
    EXTRAPOLATING = 2
    UNKNOWN = 3


@dataclass(frozen=True)
class Frames:
    """Assets may be mixed in any order; the frames of one asset are in time order."""

    assets: np.ndarray  # [B] index below the engine's capacity
    times: np.ndarray  # [B] seconds since 1970, for results and the time of day
    clocks: np.ndarray  # [B] seconds on a clock of the asset that never runs backwards
    readings: np.ndarray  # [B, N] as reported in this frame: a number, NaN or UNAVAILABLE
    # The next three are None if they would be all false.
    doubtful_clock: np.ndarray | None = None  # [B] the time of day may be wrong
    unconfirmed: np.ndarray | None = None  # [B, P] a held reading may have changed unseen
    muted: np.ndarray | None = None  # [B] under maintenance, so nothing is to be learnt

    def grouped(self) -> "Frames":
        """The same frames with each asset's adjacent."""
        if len(self.assets) == 1 or (self.assets[1:] >= self.assets[:-1]).all():
            return self
        return self.only(self.assets.argsort(kind="stable"))

    def only(self, rows: np.ndarray | slice) -> "Frames":
        """Some of the frames."""
        return Frames(*(a if a is None else a[rows] for a in vars(self).values()))  # type: ignore[arg-type]


class Values(NamedTuple):
    """What is published for some sensors, in their units."""

    values: np.ndarray  # NaN if unknown
    bands: np.ndarray  # half-widths; NaN for a sound reading, or no value


@dataclass(frozen=True)
class Doubt:
    """A physical sensor that may be offset, and the virtual ones that are in doubt for that."""

    sensor: str
    cause: Literal["step", "drift"]
    offset: float  # how much too high it may read, in its unit
    estimates: tuple[str, ...]

    @property
    def message(self) -> str:
        what = "stepped" if self.cause == "step" else "has drifted from the other sensors"
        return (
            f"{self.sensor} {what} by {self.offset:+.3g}, and may be offset. Estimates of "
            f"{', '.join(self.estimates)} are extrapolating until it returns, true readings "
            "confirm them, or an operator verifies it"
        )


@dataclass(frozen=True)
class Results:
    """One row per frame, grouped by asset, each asset's in time order."""

    assets: np.ndarray  # [B]
    times: np.ndarray  # [B]
    values: np.ndarray  # [B, N] measured where fresh and sound, else the estimate, else NaN
    bands: np.ndarray  # [B, N] half-width of the 90% band; NaN for a sound reading, or no value
    estimates: np.ndarray  # [B, V] the model's own, before any spot reading corrects it
    residuals: np.ndarray  # [B, P] reading less what the others expect, in standard deviations
    substituted: np.ndarray  # [B, P] physical sensors that are stale or faulty
    qualities: np.ndarray  # [B, N] the Quality of each value
    quality: np.ndarray  # [B] the Quality of the frame
    score: np.ndarray  # [B] 1 is the alarm level
    drift_score: np.ndarray  # [B] 1 is where drift starts
    severity: np.ndarray  # [B] the highest Severity of the open episodes, or 0
    anomaly: np.ndarray  # [B] whether an episode of that kind is open
    drift: np.ndarray
    fault: np.ndarray
    events: list[Event]
    # [B, N] the `edge.fleet.Role` of each sensor in each frame's asset, or None if the bundle names
    # no assets. An absent sensor has no value, and its quality is unknown.
    roles: np.ndarray | None = None
